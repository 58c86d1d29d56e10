# The surface of release 0.1.0, as `python -m tests.support.surface` printed it.
# A release may add to this file. To change or remove a line is to break someone's code.
libraries:
  lastword_auditor:
    AuditorError:
      (): [code, message]
      caught as: [ValueError, Exception]
      attributes: [code]
    BrokenStreamError:
      (): [report]
      caught as: [Exception]
      attributes: [report]
    Diagnostic:
      (): [severity, code, index, event_type, details]
      attributes: [code, details, event_type, index, severity]
    FinishCause:
      members: [ITERATOR_END=iterator_end, CANCELLED=cancelled, TIMEOUT=timeout, TRANSPORT_ERROR=transport_error]
    Outcome:
      members: [COMPLETED=completed, TOOL_USE=tool_use, PAUSED=paused, INCOMPLETE=incomplete, REFUSAL=refusal,
        ERROR=error, CANCELLED=cancelled, TIMEOUT=timeout, TRANSPORT_CLOSED=transport_closed, INVALID=invalid]
    Report:
      (): ['*', dialect, outcome, successful, protocol_complete, stop_reason, terminal_event, finish_cause,
        event_count, event_types, diagnostics, dropped_diagnostics, model, usage, error_type]
      to_dict(): []
      attributes: [diagnostics, dialect, dropped_diagnostics, error_type, event_count, event_types,
        finish_cause, model, outcome, protocol_complete, stop_reason, successful, terminal_event,
        usage]
    StreamAuditor:
      (): [dialect, '*', max_events=10000000, max_open_units=4096, max_diagnostics=100, max_event_bytes=134217728,
        max_argument_bytes=33554432, trust_done=False, stop_reasons=None]
      feed(): [data]
      finish(): [cause='iterator_end', '*', status=None]
      push(): [event]
    Usage:
      (): [input_tokens=None, output_tokens=None, cache_read_tokens=None, cache_write_tokens=None,
        reasoning_tokens=None]
      attributes: [cache_read_tokens, cache_write_tokens, input_tokens, output_tokens, reasoning_tokens]
    audit_async_stream:
      async (): [stream, dialect, '**options']
    audit_stream:
      (): [stream, dialect, '**options']
    ensure_whole:
      (): [stream, dialect, '**options']
  lastword_harness:
    Agent:
      (): [model, '*', prompt=(), tools=(), resources=(), workflows=(), options=ModelOptions(), limits=Limits(),
        on_tool_call=None, trim=trim_oldest]
      __aenter__: method
      __aexit__: method
      async aclose(): []
      async ask(): [text, '*', session=None, images=(), output=None, context=None]
      ask_sync(): [text, '*', session=None, images=(), output=None, context=None]
      create_session(): [id=None]
      resume(): [session, approvals=None, '*', results=None, output=None, context=None]
      async run_workflow(): [session, name, input=None, '*', on_event=None, context=None]
      send(): [session, text, '*', images=(), output=None, context=None, message_id=None, replaces=None]
      send_client_message(): [session, message, '*', context=None, message_id=None]
      attributes: [declared_tools, limits, model, on_tool_call, options, prompt, resources, tools,
        trim, workflows]
    Failure:
      (): [message, can_pass=False, wait=None, too_long=False]
      attributes: [can_pass, message, too_long, wait]
    HarnessError:
      caught as: [ValueError, Exception]
    HttpModel:
      (): [name, '*', base_url=None, dialect=None, api_key=None, headers=None, timeout=600, trust_done=False,
        stop_reasons=None, client=None]
      async aclose(): []
      async reply(): [request, on_delta]
      attributes: [name]
    Integration:
      (): [id, label, tool, key_env=None]
      attributes: [id, key_env, label, tool]
    Integrations:
      (): [integrations=()]
      get(): [id]
      list(): []
      register(): [integration]
      resolve(): [enabled, env=None]
    Layer:
      (): [name, text, cache=False]
      attributes: [cache, name, text]
    Limits:
      (): ['*', max_tool_rounds=8, max_turn_tokens=None, context_tokens=None, tool_timeout=60, max_tool_output=100000,
        retries=2, retry_backoff=0.5, max_corrections=2, max_pauses=10]
      attributes: [context_tokens, max_corrections, max_pauses, max_tool_output, max_tool_rounds,
        max_turn_tokens, retries, retry_backoff, tool_timeout]
    McpServer:
      (): [url=None, '*', headers=None, command=None, env=None, cwd=None, prefix='', only=None, needs_approval=False,
        timeout=None]
      async aclose(): []
      async tools(): []
    Model:
      async aclose(): []
      async reply(): [request, on_delta]
      to implement: reply
    ModelOptions:
      (): ['*', max_tokens=None, temperature=None, top_p=None, stop=(), thinking=None, tool_choice=None,
        'extra={}']
      attributes: [extra, max_tokens, stop, temperature, thinking, tool_choice, top_p]
    ModelRequest:
      (): ['*', system=(), messages, tools=(), options=ModelOptions()]
      attributes: [messages, options, system, system_text, tools]
    OnDelta: type
    Reply:
      (): ['*', outcome, stop_reason=None, parts=(), thinking='', native=None, usage=Usage(), tokens=0,
        failure=None]
      attributes: [failure, native, outcome, parts, stop_reason, thinking, tokens, usage]
    Resource:
      (): [name, get, '*', mode='attach', description='']
      as_layer(): []
      as_tool(): []
      attributes: [description, get, mode, name]
    Result:
      (): ['*', text, outcome, stop_reason, usage, session, output=None, waiting=()]
      attributes: [outcome, output, session, stop_reason, text, usage, waiting]
    Session:
      keys: [draft, id, messages, pending]
    Tool:
      (): [name, input_schema, execute, '*', description='', needs_approval=False, timeout=None]
      problems_with(): [given]
      attributes: [description, execute, input_schema, name, needs_approval, spec, timeout]
    ToolContext:
      (): ['*', session_id, call_id, data=None, key=None, surface=<lambda>]
      attributes: [call_id, data, key, session_id, surface]
    ToolError:
      caught as: [Exception]
    Turn:
      (): [session, work, output=None]
      __aenter__: method
      __aexit__: method
      __aiter__: method
      async aclose(): []
      async result(): []
      async run(): [listener]
      stop(): [reason='the turn was stopped', 'outcome=<Outcome.CANCELLED: ''cancelled''>']
      attributes: [session]
    TurnContext:
      (): [session_id, data=None]
      attributes: [data, session_id]
    TurnError:
      (): [message, outcome, session]
      caught as: [Exception]
      attributes: [outcome, session]
    Workflow:
      (): [name, steps]
      async run(): [input=None, '*', session_id='', data=None, agent=None, on_event=None]
      attributes: [name, steps]
    WorkflowContext:
      (): ['*', input=None, session_id='', data=None, agent=None, previous=None, emit=<lambda>]
      attributes: [agent, data, emit, input, previous, session_id]
    WorkflowResult:
      (): [result, step, accepted]
      attributes: [accepted, result, step]
    WorkflowStep:
      (): [run, '*', name=None, when=None, until=None, terminal=False]
      attributes: [name, run, terminal, until, when]
    create_session:
      (): [id=None]
    events: module
    frame_client_message:
      (): [message]
    http_tool:
      (): [name, url, '*', input_schema=None, method='POST', headers=None, description='', needs_approval=False,
        timeout=None]
    load_session:
      (): [text]
    reduce:
      (): [session, event]
    reduce_all:
      (): [session, stream]
    should_run_turn:
      (): [message]
    tool:
      (): [function/=None, '*', name=None, description=None, needs_approval=False, timeout=None]
    trim_oldest:
      (): [messages, budget]
  lastword_harness.testing:
    Say:
      (): [text='', '*', calls=(), thinking='', outcome=None, stop_reason=None, 'usage=Usage(input=1,
          output=1)']
      attributes: [calls, outcome, stop_reason, text, thinking, usage]
    ScriptedModel:
      (): ['*script']
      async aclose(): []
      async reply(): [request, on_delta]
      attributes: [calls]
  lastword_harness.events:
    Approval:
      (): [id, approved, reason='']
      type: approval
      attributes: [approved, id, reason]
    ApprovalRequest:
      (): [id, name, input]
      type: approval_request
      attributes: [id, input, name]
    Discard:
      (): []
      type: discard
    Done:
      (): [text, usage, stop_reason, outcome=None, output=None]
      type: done
      attributes: [outcome, output, stop_reason, text, usage]
    Error:
      (): [message, outcome=None]
      type: error
      attributes: [message, outcome]
    Event: type
    Message:
      (): [text, id=None, parts=()]
      type: message
      attributes: [id, parts, text]
    Progress:
      (): [stage]
      type: progress
      attributes: [stage]
    Rewind:
      (): [message_id]
      type: rewind
      attributes: [message_id]
    Round:
      (): [parts, outcome, thinking='', native=None]
      type: round
      attributes: [native, outcome, parts, thinking]
    STAGES: [sent, started, reasoning, content, validating, retry, tool, done]
    Stage: type
    Step:
      (): [workflow, step, data=None]
      type: step
      attributes: [data, step, workflow]
    Surface:
      (): [surface_id, line]
      type: surface
      attributes: [line, surface_id]
    Text:
      (): [text]
      type: text
      attributes: [snapshot, text]
    Thinking:
      (): [text]
      type: thinking
      attributes: [text]
    ToolResult:
      (): [id, name, output, is_error=False]
      type: tool_result
      attributes: [id, is_error, name, output]
    ToolUse:
      (): [id, name, input]
      type: tool_use
      attributes: [id, input, name]
    Usage:
      (): [input=0, output=0, cache_creation=0, cache_read=0]
      __add__: method
      attributes: [cache_creation, cache_read, input, output]
    from_json:
      (): [data]
    to_json:
      (): [event, '*', snapshot=True]
commands:
  lastword:
    -h: {values: 0}
    --help: {values: 0}
    --version: {values: 0}
  lastword serve:
    -h: {values: 0}
    --help: {values: 0}
    --config: {values: 1, default: null}
    --host: {values: 1, default: null}
    --port: {values: 1, default: null}
    --upstream: {values: 1, default: null, repeats: true}
    --mode: {values: 1, default: null}
    --idle-timeout: {values: 1, default: null}
    --retries: {values: 1, default: null}
    --model: {values: 1, default: null}
    --database: {values: 1, default: null}
    --workers: {values: 1, default: null}
  lastword check:
    -h: {values: 0}
    --help: {values: 0}
    --config: {values: 1, default: null}
    --host: {values: 1, default: null}
    --port: {values: 1, default: null}
    --upstream: {values: 1, default: null, repeats: true}
    --mode: {values: 1, default: null}
    --idle-timeout: {values: 1, default: null}
    --retries: {values: 1, default: null}
    --model: {values: 1, default: null}
    --database: {values: 1, default: null}
    --workers: {values: 1, default: null}
  lastword audit:
    -h: {values: 0}
    --help: {values: 0}
    FILE: {values: +, default: null}
    FILE is: (required)
    --dialect:
      values: 1
      default: null
      choices: [anthropic-messages, gemini, openai-chat, openai-responses]
    --json: {values: 0, default: false}
    --trust-done: {values: 0, default: false}
    --stop-reason: {values: 1, default: '[]', repeats: true}
  lastword drill:
    -h: {values: 0}
    --help: {values: 0}
    --host: {values: 1, default: 127.0.0.1}
    --port: {values: 1, default: 8090}
    --fault: {values: 1, default: null, repeats: true}
    --rate: {values: 1, default: null}
    --seed: {values: 1, default: 0}
    --after: {values: 1, default: null}
    --words: {values: 1, default: 24}
    --pause: {values: 1, default: 0.0}
    --retry-after: {values: 1, default: 1}
  lastword demo:
    -h: {values: 0}
    --help: {values: 0}
    --keep-running: {values: 0, default: false}
    --proxy: {values: 1, default: null}
settings:
  top level: {mode: guard, allow_hold: false, keep_alive: null, max_hold_bytes: 134217728, connect_timeout: 10,
    first_byte_timeout: null, idle_timeout: 600, progress_timeout: null, trailing_timeout: 60, client_timeout: 600,
    ca_file: null, retries: 0, retry_empty: false, retry_backoff: 0.25, max_retry_wait: 60, retry_deadline: 900,
    retry_budget: 0.2, skip_after: 5, skip_for: 30, host: 127.0.0.1, port: 8080, workers: 1, max_request_bytes: 134217728,
    max_hold_total_bytes: 1073741824, max_models: 200, shutdown_delay: 0, shutdown_grace: 30, access_tokens: '[]',
    open_access: false, allowed_hosts: '[]', allowed_origins: '[]', jwt_secret: null, jwks_url: null,
    jwt_audience: null, jwt_issuer: null, database: lastword.db, session_retention_days: null, stream_log: true,
    stream_retention_days: 14, max_stream_records: 1000000, turn_lease: 10, max_chat_bytes: 33554432,
    max_message_length: 400000, max_running_turns: null, max_turns_per_minute: null, model: null,
    upstreams: '{}', agents: '{}'}
  upstreams.NAME: {mode: guard, allow_hold: false, keep_alive: null, max_hold_bytes: 134217728,
    connect_timeout: 10, first_byte_timeout: null, idle_timeout: 600, progress_timeout: null, trailing_timeout: 60,
    client_timeout: 600, ca_file: null, retries: 0, retry_empty: false, retry_backoff: 0.25, max_retry_wait: 60,
    retry_deadline: 900, retry_budget: 0.2, skip_after: 5, skip_for: 30, base_url: (required), dialect: null,
    trust_done: false, stop_reasons: '{}', api_key_env: null, lend_key: false, models: '[]', fallbacks: '[]'}
  agents.NAME: {object: null, model: null, prompt: null, tools: '[]', http_tools: '[]', browser_tools: '[]',
    mcp: '[]', resources: '[]', needs_approval: '[]', reset_step: false, max_tokens: null, temperature: null,
    top_p: null, stop: null, thinking: null, tool_choice: null, extra: null, max_tool_rounds: null,
    max_turn_tokens: null, context_tokens: null, tool_timeout: null, max_tool_output: null, retries: null,
    max_pauses: null}
  agents.NAME.prompt: {text: null, file: null, function: null, name: null, cache: false}
  agents.NAME.http_tools: {name: (required), description: '', input_schema: '{''type'': ''object'',
      ''properties'': {}}', url: (required), method: POST, headers: '{}', timeout: null}
  agents.NAME.browser_tools: {name: (required), description: '', input_schema: '{''type'': ''object'',
      ''properties'': {}}'}
  agents.NAME.mcp: {url: null, headers: '{}', command: null, env: '{}', prefix: '', only: null, needs_approval: false,
    timeout: null}
  agents.NAME.resources: {text: null, file: null, function: null, name: (required), description: '',
    mode: attach}
  upstreams.openai: {api_key_env: OPENAI_API_KEY, base_url: 'https://api.openai.com', dialect: openai-responses}
  upstreams.anthropic: {api_key_env: ANTHROPIC_API_KEY, base_url: 'https://api.anthropic.com', dialect: anthropic-messages}
  upstreams.gemini: {api_key_env: GEMINI_API_KEY, base_url: 'https://generativelanguage.googleapis.com',
    dialect: gemini}
routes:
  /api/chat: [POST]
  /api/chat/completion: [POST]
  /api/chat/ag-ui: [POST]
  /api/chat/ag-ui/{id}/stream: [GET]
  /api/chat/ag-ui/{id}/stop: [POST]
  /api/chat/ai-sdk: [POST]
  /api/chat/ai-sdk/{id}/stream: [GET]
  /api/chat/ai-sdk/{id}/stop: [POST]
  /api/chat/events: [POST]
  /api/chat/events/{id}/stream: [GET]
  /api/chat/events/{id}/stop: [POST]
  /api/chat/{id}/stream: [GET]
  /api/chat/{id}/stop: [POST]
  /api/sessions: [GET]
  /api/sessions/{id}: [DELETE, GET]
  /api/streams: [GET]
  /api/streams/summary: [GET]
  /api/streams/{id}: [GET]
  /metrics: [GET]
  /healthz: [GET]
  /readyz: [GET]
  /: [GET, HEAD]
  /chat: [GET, HEAD]
  /docs: [GET, HEAD]
  /favicon.ico: [GET, HEAD]
  /openapi.json: [GET, HEAD]
  /static/shared/icon.svg: [GET, HEAD]
  /local/v1/models: [DELETE, GET, HEAD, OPTIONS, PATCH, POST, PUT]
  /api/llm/local/v1/models: [DELETE, GET, HEAD, OPTIONS, PATCH, POST, PUT]
  /v1/models: [DELETE, GET, HEAD, OPTIONS, PATCH, POST, PUT]
  /v1beta/models: [DELETE, GET, HEAD, OPTIONS, PATCH, POST, PUT]
metrics:
  lastword_outcomes_total: {type: counter, labels: dialect fault model outcome source streamed upstream}
  lastword_deliveries_total: {type: counter, labels: caller model outcome rescued upstream}
  lastword_silent_failures_total: {type: counter, labels: model outcome upstream}
  lastword_lost_answers_total: {type: counter, labels: model outcome silent upstream}
  lastword_errors_total: {type: counter, labels: type upstream}
  lastword_diagnostics_total: {type: counter, labels: code upstream}
  lastword_tokens_total: {type: counter, labels: kind model outcome upstream}
  lastword_retry_decisions_total: {type: counter, labels: decision upstream}
  lastword_dropped_records_total: {type: counter, labels: sink}
  lastword_first_content_seconds: {type: histogram, labels: model upstream}
  lastword_duration_seconds: {type: histogram, labels: model upstream}
  lastword_longest_gap_seconds: {type: histogram, labels: model upstream}
  lastword_turns_total: {type: counter, labels: agent outcome}
  lastword_rounds_total: {type: counter, labels: agent outcome}
  lastword_tool_calls_total: {type: counter, labels: agent result tool}
  lastword_turn_seconds: {type: histogram, labels: agent}
  lastword_streams_in_flight: {type: gauge, labels: upstream}
log:
  top level: [attempts, caller, diagnostics, dialect, dropped_diagnostics, duration_seconds, error_type,
    event_count, event_types, fault, finish_cause, first_content_seconds, id, longest_gap_seconds,
    method, mode, model, outcome, path, protocol_complete, request_id, rescued, source, status, stop_reason,
    streamed, successful, terminal_event, time, upstream, usage]
  attempts: [diagnostic_codes, duration_seconds, error_type, fault, model, outcome, request_id, status,
    upstream]
  usage: [cache_read_tokens, cache_write_tokens, input_tokens, output_tokens, reasoning_tokens]
  diagnostics: [code, details, event_type, index, severity]
