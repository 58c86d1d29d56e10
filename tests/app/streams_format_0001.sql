-- A stream log in format 0001, in SQL that both databases take. SQLite's has no COLLATE.
CREATE TABLE lastword_earlier_requests (
    stream TEXT COLLATE "C" NOT NULL,
    request_id TEXT NOT NULL,
    PRIMARY KEY (stream, request_id)
);
INSERT INTO "lastword_earlier_requests" VALUES('066374da8838a0082672104d','first-0');
CREATE TABLE lastword_streams (
    id TEXT COLLATE "C" NOT NULL,
    upstream TEXT,
    model TEXT,
    caller TEXT,
    outcome TEXT,
    request_id TEXT,
    troubled BOOLEAN NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (id)
);
INSERT INTO "lastword_streams" VALUES('066374da8838a0082672104d','openai','m','café','completed','first-1',TRUE,'{"time":"2026-12-25T12:56:33.980576Z","id":"066374da8838a0082672104d","source":"relay","upstream":"openai","caller":"café","method":"POST","path":"/v1/chat/completions","mode":"guard","dialect":"openai-chat","model":"m","streamed":true,"status":200,"outcome":"completed","error_type":null,"rescued":true,"fault":"none","request_id":"first-1","successful":true,"protocol_complete":true,"stop_reason":"stop","terminal_event":"chat.completion.chunk","finish_cause":"iterator_end","event_count":312,"event_types":{"chat.completion.chunk":311,"[DONE]":1},"usage":{"input_tokens":2048,"output_tokens":310,"cache_read_tokens":1024,"cache_write_tokens":null,"reasoning_tokens":0},"diagnostics":[],"dropped_diagnostics":0,"first_content_seconds":null,"longest_gap_seconds":null,"duration_seconds":0,"attempts":[{"upstream":"openai","model":"m","status":200,"request_id":"first-0","outcome":"error","error_type":null,"fault":"upstream","diagnostic_codes":[],"duration_seconds":0},{"upstream":"openai","model":"m","status":200,"request_id":"first-1","outcome":"completed","error_type":null,"fault":"none","diagnostic_codes":[],"duration_seconds":0}]}');
INSERT INTO "lastword_streams" VALUES('066374e07e19e5005ae94281','gemini','m',NULL,'timeout','second-0',TRUE,'{"time":"2026-12-25T12:58:13.980645Z","id":"066374e07e19e5005ae94281","source":"relay","upstream":"gemini","caller":null,"method":"POST","path":"/v1/chat/completions","mode":"guard","dialect":"openai-chat","model":"m","streamed":true,"status":200,"outcome":"timeout","error_type":null,"rescued":false,"fault":"upstream","request_id":"second-0","successful":false,"protocol_complete":false,"stop_reason":null,"terminal_event":null,"finish_cause":"iterator_end","event_count":312,"event_types":{"chat.completion.chunk":311,"[DONE]":1},"usage":{"input_tokens":2048,"output_tokens":310,"cache_read_tokens":1024,"cache_write_tokens":null,"reasoning_tokens":0},"diagnostics":[],"dropped_diagnostics":0,"first_content_seconds":null,"longest_gap_seconds":null,"duration_seconds":0,"attempts":[{"upstream":"gemini","model":"m","status":200,"request_id":"second-0","outcome":"timeout","error_type":null,"fault":"upstream","diagnostic_codes":[],"duration_seconds":0}]}');
CREATE TABLE lastword_streams_version (
    version_num VARCHAR(32) NOT NULL,
    CONSTRAINT lastword_streams_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "lastword_streams_version" VALUES('0001');
CREATE TABLE lastword_tallies (
    span INTEGER NOT NULL,
    start BIGINT NOT NULL,
    upstream TEXT NOT NULL,
    model TEXT NOT NULL,
    outcome TEXT NOT NULL,
    requests BIGINT NOT NULL,
    rescued BIGINT NOT NULL,
    silent_failures BIGINT NOT NULL,
    PRIMARY KEY (span, start, upstream, model, outcome)
);
INSERT INTO "lastword_tallies" VALUES(60,1798203360,'openai','m','completed',1,1,1);
INSERT INTO "lastword_tallies" VALUES(60,1798203480,'gemini','other','timeout',1,0,1);
INSERT INTO "lastword_tallies" VALUES(3600,1798200000,'gemini','other','timeout',1,0,1);
INSERT INTO "lastword_tallies" VALUES(3600,1798200000,'openai','m','completed',1,1,1);
CREATE INDEX lastword_streams_upstream ON lastword_streams (upstream, id, model, outcome);
CREATE INDEX lastword_streams_model ON lastword_streams (model, id, upstream, outcome);
CREATE INDEX lastword_streams_outcome ON lastword_streams (outcome, id, upstream, model);
CREATE INDEX lastword_streams_caller ON lastword_streams (caller, id, upstream, model, outcome) WHERE caller IS NOT NULL;
CREATE INDEX lastword_streams_request ON lastword_streams (request_id) WHERE request_id IS NOT NULL;
CREATE INDEX lastword_streams_troubled ON lastword_streams (id, upstream, model, outcome) WHERE troubled;
CREATE INDEX lastword_earlier_requests_id ON lastword_earlier_requests (request_id);
