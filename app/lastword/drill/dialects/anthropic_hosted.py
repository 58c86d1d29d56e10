"""Claude on Bedrock and on Vertex: Anthropic's events, with the model in the path."""

from base64 import b64encode

from lastword.drill.answers import Answer, OfferedTool
from lastword.drill.dialects.anthropic import DrillAnthropicMessages
from lastword.drill.dialects.base import FAILED, DrillRequest, Json, encode
from lastword.drill.dialects.bedrock import DrillBedrock, event_frame, model_in, model_path

VERTEX_MODELS = "/publishers/anthropic/models/"


class DrillClaudeOnBedrock(DrillBedrock, DrillAnthropicMessages):
    path_endings = ("/model/*/invoke", "/model/*/invoke-with-response-stream")

    def __init__(self, request: DrillRequest) -> None:
        super().__init__(request)
        self.streamed = request.path.endswith("-stream")

    def model_of(self, request: DrillRequest) -> str:
        return model_in(request.path)

    @classmethod
    def example(
        cls, model: str, streamed: bool, tool: OfferedTool | None = None
    ) -> tuple[str, Json]:
        _, body = DrillAnthropicMessages.example(model, streamed, tool)
        del body["model"], body["stream"]
        path = model_path(model, "invoke-with-response-stream" if streamed else "invoke")
        return path, body | {"anthropic_version": "bedrock-2023-05-31"}

    def opening(self, answer: Answer) -> list[Json]:
        return [event for event in super().opening(answer) if event["type"] != "ping"]

    def closing(self, answer: Answer) -> list[Json]:
        *events, last_word = super().closing(answer)
        metrics = {
            "inputTokenCount": self.input_tokens,
            "outputTokenCount": answer.tokens,
            "invocationLatency": 1,
            "firstByteLatency": 1,
        }
        return [*events, last_word | {"amazon-bedrock-invocationMetrics": metrics}]

    def frame(self, event: Json, index: int) -> bytes:
        return event_frame("chunk", {"bytes": b64encode(encode(event)).decode()})

    def quiet_error(self, index: int) -> bytes:
        # To boto3 this is a chunk like any other.
        return self.frame(self.whole_quiet_error(), index)

    def whole_quiet_error(self) -> Json:
        return DrillAnthropicMessages.error(500, FAILED)


class DrillClaudeOnVertex(DrillAnthropicMessages):
    path_endings = (f"{VERTEX_MODELS}*:rawPredict", f"{VERTEX_MODELS}*:streamRawPredict")

    def model_of(self, request: DrillRequest) -> str:
        return request.path.rpartition(VERTEX_MODELS)[2].rpartition(":")[0]

    @classmethod
    def example(
        cls, model: str, streamed: bool, tool: OfferedTool | None = None
    ) -> tuple[str, Json]:
        _, body = super().example(model, streamed, tool)
        del body["model"]
        method = "streamRawPredict" if streamed else "rawPredict"
        path = f"/v1/projects/drill/locations/global{VERTEX_MODELS}{model}:{method}"
        return path, body | {"anthropic_version": "vertex-2023-10-16"}
