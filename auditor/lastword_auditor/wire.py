"""All that the app and the harness may use of the auditor. It is not public, and may change."""

from lastword_auditor.attempts.billing import billed_tokens, prompt_tokens
from lastword_auditor.attempts.deadlines import Deadlines, Timeouts
from lastword_auditor.attempts.endings import OWN_ENDINGS, Ending
from lastword_auditor.attempts.result import AttemptResult, Blame, ResultKind, conclude, is_accepted
from lastword_auditor.attempts.waits import MAX_RETRY_WAIT_SECONDS, retry_wait
from lastword_auditor.audit import Audit, Judged
from lastword_auditor.auditor import StreamAuditor
from lastword_auditor.client_endings import Cause, Habits, Trait, habits_of
from lastword_auditor.dialects import DEFAULT_DIALECT, DIALECTS, assumed_dialect
from lastword_auditor.dialects.base import OUTPUT, PING, Dialect, Kind, has_version
from lastword_auditor.dialects.openai_responses_events import is_client_call
from lastword_auditor.dialects.provider_errors import error_message
from lastword_auditor.endpoints import (
    ENDPOINTS,
    ON_SOCKET,
    WEBSOCKET,
    Endpoint,
    find_endpoint,
    mapped_endpoint,
    streams_in_lines,
)
from lastword_auditor.errors import AuditorError
from lastword_auditor.framing.body import BodyDecoder
from lastword_auditor.framing.messages import SEPARATOR
from lastword_auditor.options import SAYABLE, Options, mistake_in
from lastword_auditor.pieces import Piece, PieceKind
from lastword_auditor.providers import PROVIDERS, Provider
from lastword_auditor.references import references_in, referents_in
from lastword_auditor.report import (
    ANSWERS,
    SUCCESSES,
    Diagnostic,
    FinishCause,
    Outcome,
    Report,
    Tokens,
    Usage,
)
from lastword_auditor.requests import ReplayLimits, RequestInfo
from lastword_auditor.rescue.gate import OPENING_SECONDS, Gate, Wait
from lastword_auditor.rescue.gated_events import GatedEvents
from lastword_auditor.rescue.joins import (
    AfterReasoning,
    Continuation,
    Join,
    Reconnection,
    Replay,
    prefix_of,
)
from lastword_auditor.rescue.prefill import PREFILLS, Prefill, continued, probe
from lastword_auditor.rescue.prospects import Prospects, could_be_tried, is_break, prospects_of
from lastword_auditor.rescue.seams import seam_of
from lastword_auditor.rescue.seams.base import Json
from lastword_auditor.rescue.shown import Shown
from lastword_auditor.rescue.terms import NotRetried, Rescue
from lastword_auditor.socket_events import (
    COMMANDS,
    Envelope,
    EventRole,
    create_in,
    framing_in,
    head_of_error,
    is_about_buffer,
    is_rejection,
    own_event,
    read_event,
)
from lastword_auditor.stream_signs import StreamSigns, is_stream_type, may_be_answered
from lastword_auditor.units import parses
from lastword_auditor.values import MAX_NAME_LENGTH, dig, parse
from lastword_auditor.whole_events import WholeEvents
