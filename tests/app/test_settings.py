"""Settings: which source wins, what upstreams inherit, and how a mistake is told."""

import codecs
import re
import subprocess
import sys
from pathlib import Path

import pytest

from lastword.settings import SettingsError, load_settings
from lastword.settings.checks import find_surprises

URL = "http://127.0.0.1:9000"
LOCAL = f'[upstreams.local]\nbase_url = "{URL}"\n'
SAMPLE = f'# Blåbær\nport = 1\n{LOCAL}trust_done = true\nstop_reasons = {{ "på" = "paused" }}\n'
SECRET = "sk-hunter2"


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def load(file=None, variables=None, **flags):
    if file is not None:
        Path("lastword.toml").write_bytes(file.encode() if isinstance(file, str) else file)
    environ = {f"LASTWORD_{key.upper()}": value for key, value in (variables or {}).items()}
    return load_settings(flags, environ)


def mistake(*sources, **flags):
    with pytest.raises(SettingsError) as caught:
        load(*sources, **flags)
    return str(caught.value)


def test_no_file_is_needed():
    settings = load()
    assert (settings.host, settings.port, settings.workers) == ("127.0.0.1", 8080, 1)
    assert (settings.mode, settings.idle_timeout) == ("guard", None)
    assert (settings.max_request_bytes, settings.max_models) == (128 * 2**20, 200)
    assert settings.upstreams.keys() >= {"openai", "anthropic", "gemini"}
    assert "default" not in settings.upstreams


@pytest.mark.parametrize("key", ["port", "workers", "idle_timeout"])
def test_a_flag_beats_a_variable_which_beats_the_file(key):
    file = f"{key} = 2"
    assert getattr(load(file), key) == 2
    assert getattr(load(file, {key: "3"}, **{key: None}), key) == 3
    assert getattr(load(file, {key: "3"}, **{key: "4"}), key) == 4


def test_sources_are_merged_key_by_key():
    settings = load("workers = 2\nport = 1", {"max_models": "3"}, port="0")
    assert (settings.workers, settings.max_models, settings.port) == (2, 3, 0)


@pytest.mark.parametrize("value", ["", "  ", "tcp://10.0.0.1:8080"])
def test_a_variable_that_is_blank_or_a_kubernetes_link_is_not_set(value):
    assert load("port = 1", {"port": value}).port == 1


def test_only_the_named_file_is_read():
    Path("variable.toml").write_text("port = 2")
    Path("flag.toml").write_text("port = 3")
    named = load("workers = 5", {"config": "variable.toml"})
    assert (named.port, named.workers) == (2, 1)
    assert load(None, {"config": "variable.toml"}, config="flag.toml").port == 3


def test_an_upstreams_url_follows_the_same_order_and_its_other_keys_stay():
    file, variables = LOCAL + "trust_done = true", {"upstream": f"local={URL}/v other={URL}/o"}
    assert load(file, variables).upstream("local").base_url == f"{URL}/v"
    settings = load(file, variables, upstream=[f"local={URL}/f", f"{URL}/a=b/"])
    assert settings.upstream("local").base_url == f"{URL}/f"
    assert settings.upstream("local").trust_done
    assert settings.upstream("other").base_url == f"{URL}/o"
    assert settings.upstream("default").base_url == f"{URL}/a=b"


def test_a_built_in_upstream_can_be_changed_in_part():
    moved = load(upstream=[f"anthropic={URL}"]).upstream("anthropic")
    assert (moved.base_url, moved.dialect) == (URL, "anthropic-messages")
    patient = load("[upstreams.anthropic]\nidle_timeout = 5").upstream("anthropic")
    assert (patient.base_url, patient.idle_timeout) == ("https://api.anthropic.com", 5)


@pytest.mark.parametrize("wait", ["connect", "first_byte", "idle", "trailing", "client"])
def test_an_upstream_inherits_from_every_source(wait):
    key = f"{wait}_timeout"
    for name in ("local", "openai"):
        assert getattr(load(f"{key} = 7\n{LOCAL}").upstream(name), key) == 7
        assert getattr(load(LOCAL, {key: "8"}).upstream(name), key) == 8


@pytest.mark.parametrize("own", [5, 600], ids=["its own", "its own is the default"])
def test_an_upstreams_own_value_beats_the_files_top_level_and_nothing_else(own):
    def timeouts(variables=None, **flags):
        settings = load(f"idle_timeout = 7\n{LOCAL}idle_timeout = {own}", variables, **flags)
        return [settings.upstream(name).idle_timeout for name in ("local", "openai")]

    assert timeouts() == [own, 7]
    assert timeouts({"idle_timeout": "8"}) == [8, 8]
    assert timeouts({"idle_timeout": "8"}, idle_timeout="9") == [9, 9]


@pytest.mark.parametrize("size", ["67108864", '"64MiB"', '"64 mib"'])
def test_sizes(size):
    assert load(f"max_request_bytes = {size}").max_request_bytes == 64 * 2**20


def test_a_path_in_the_file_is_relative_to_the_file_and_a_variables_is_not(tmp_path):
    Path("etc").mkdir()
    Path("etc/a.toml").write_text('ca_file = "ca.pem"')
    assert str(tmp_path / "etc/ca.pem") in mistake(config="etc/a.toml")
    assert str(tmp_path / "ca.pem") in mistake(None, {"ca_file": "ca.pem"}, config="etc/a.toml")


@pytest.mark.parametrize(
    ("key", "value", "expected"),
    [
        ("port", "http", "integer"),
        ("port", "70000", "65535"),
        ("workers", "0", "1"),
        ("workers", "1.5", "integer"),
        ("idle_timeout", "5m", "number"),
        ("idle_timeout", "0", "greater than 0"),
        ("idle_timeout", "inf", "finite"),
        ("mode", "watch", "observe"),
        ("max_request_bytes", "0", "greater than 0"),
        ("ca_file", "missing.pem", "PEM"),
    ],
)
def test_a_bad_value_names_its_source_its_key_and_what_was_expected(key, value, expected):
    told = {
        "--" + key.replace("_", "-"): mistake(**{key: value}),
        f"LASTWORD_{key.upper()}": mistake(None, {key: value}),
        "lastword.toml": mistake(f'{key} = "{value}"'),
    }
    for source, line in told.items():
        assert re.fullmatch(f"{source}: {key}: expected .*{expected}.*", line)


@pytest.mark.parametrize(
    ("file", "key", "expected"),
    [
        ("port = true", "port", "number"),
        ("port = [1]", "port", "integer"),
        ("prot = 1", "prot", "did you mean port?"),
        ("PORT = 1", "PORT", "did you mean port?"),
        ("idle-timeout = 1", "idle-timeout", "did you mean idle_timeout?"),
        ("zzz = 1", "zzz", "expected one of"),
        (f"[upstream.local]\nbase_url = '{URL}'", "upstream", "did you mean upstreams?"),
        ("[[upstreams]]", "upstreams", "table"),
        (f"upstreams.local = '{URL}'", "upstreams.local", "table"),
        ("[upstreams.local]", "upstreams.local.base_url", "required"),
        (LOCAL.replace("http://", ""), "upstreams.local.base_url", "https://"),
        (LOCAL.replace("local", "metrics"), "upstreams.metrics", "own routes"),
        (LOCAL.replace("local", "v1"), "upstreams.v1", "own routes"),
        (LOCAL.replace("local", "'a/b'"), "upstreams.a/b", "letters"),
        (LOCAL + "trustdone = true", "upstreams.local.trustdone", "did you mean trust_done?"),
        (LOCAL + "trust_done = 'maybe'", "upstreams.local.trust_done", "boolean"),
        (LOCAL + "dialect = 'openai'", "upstreams.local.dialect", "openai-chat"),
        (LOCAL + "paths.'/run' = 'chat'", "upstreams.local.paths./run", "openai-chat"),
        (LOCAL + "paths.run = 'ollama'", "upstreams.local.paths.run", "such as /generate"),
        (LOCAL + "stop_reasons.eos = 'timeout'", "upstreams.local.stop_reasons.eos", "completed"),
    ],
)
def test_a_mistake_in_the_file_names_the_key_and_what_was_expected(file, key, expected):
    [line] = mistake(file).splitlines()
    assert line.startswith(f"lastword.toml: {key}: ")
    assert expected in line


@pytest.mark.parametrize("entries", [["local=nowhere"], [f"api={URL}"], [f"={URL}"], [URL, URL]])
def test_a_bad_upstream_is_blamed_on_who_gave_it(entries):
    assert mistake(LOCAL, upstream=entries).startswith("--upstream: ")
    assert mistake(LOCAL, {"upstream": " ".join(entries)}).startswith("LASTWORD_UPSTREAM: ")


def test_all_mistakes_are_told_at_once():
    lines = mistake("workers = 0", {"idle_timeout": "x"}, port="x").splitlines()
    sources = sorted(line.partition(":")[0] for line in lines)
    assert sources == ["--port", "LASTWORD_IDLE_TIMEOUT", "lastword.toml"]


def test_a_file_that_cannot_be_read_says_why():
    assert re.match("gone.toml: No such file", mistake(config="gone.toml"))
    assert re.match(r"\.: .*directory", mistake(config="."))
    assert re.match("lastword.toml: .*TOML.*line 2", mistake("port = 1\nhost = localhost\n"))
    assert re.match("lastword.toml: line 2 .*UTF-8", mistake("\n# blå\n".encode("cp1252")))


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("LASTWORD_ACCESS_TOKEN", "ACCESS_TOKENS"),
        ("LASTWORD_ACCESSTOKENS", "ACCESS_TOKENS"),
        ("LASTWORD_MOED", "MODE"),
        ("LASTWORD_MDE", "MODE"),
        ("LASTWORD_PROT", "PORT"),
        ("LASTWORD_IDLE_TIMOUT", "IDLE_TIMEOUT"),
        ("LASTWORD_DATABASE_URL", "DATABASE_URL_FILE"),
        ("LASTWORD_JWT_SECRETS", "JWT_SECRET"),
        ("lastword_mode", "MODE"),
        ("LASTWORD-MODE", "MODE"),
        ("LAST_WORD_ACCESS_TOKENS", "ACCESS_TOKENS"),
        ("LASTWROD_MODE", "MODE"),
    ],
)
def test_a_near_miss_among_variables_is_a_mistake(typed, meant):
    with pytest.raises(SettingsError, match=f"^{typed} .* LASTWORD_{meant}\\?") as caught:
        load_settings({}, {typed: "hush"})
    assert "hush" not in str(caught.value)
    load_settings({}, {typed: ""})


def test_the_variables_of_platforms_and_users_are_left_alone():
    environ = {"LASTWORD_URL": "x", "LASTWORD_TOKEN": "x", "LASTWORD_POSTGRES_PASSWORD": "x"}
    for service in ("LASTWORD", "LASTWORD_2", "LASTWORD_DB", "LASTWORD_MODE"):
        environ |= {f"{service}_{name}": "tcp://10.0.0.1:80" for name in ("PORT", "PORT_80_TCP")}
        names = ("SERVICE_HOST", "SERVICE_PORT", "SERVICE_PORT_HTTP", "PORT_80_TCP_PORT")
        environ |= {f"{service}_{name}": "80" for name in names}
    assert load_settings({}, environ) == load_settings({}, {})
    load_with_keys(f'{LOCAL}api_key_env = "LASTWORD_ACCESS_TOKEN"', LASTWORD_ACCESS_TOKEN="k")


def test_public_keys_need_their_issuer():
    keys = 'jwks_url = "https://shop.example/keys"\n'
    assert "jwks_url: expected jwt_issuer" in mistake(keys)
    assert load(f'{keys}jwt_issuer = "shop"').jwt_issuer == "shop"


@pytest.mark.parametrize("name", ["host", "connection", "x-lastword-token", "a b", "x-*:"])
def test_a_header_that_cannot_be_forwarded_is_a_mistake(name):
    assert "forward_headers" in mistake(f'{LOCAL}forward_headers = ["{name}"]')


@pytest.mark.parametrize(
    "url",
    [
        f"https://me:{SECRET}@example.com",
        f"https://example.com/?key={SECRET}",
        f"ftp://example.com/{SECRET}",
        f"https://example.com:{SECRET}",
        f"example.com/?key={SECRET}",
        SECRET,
    ],
)
def test_a_bad_url_is_never_quoted(url):
    assert SECRET not in mistake(upstream=[url])
    assert SECRET not in mistake(None, {"upstream": f"local={url}"})
    assert SECRET not in mistake(LOCAL.replace(URL, url))


@pytest.mark.parametrize(
    "file",
    [
        f"{LOCAL}apikey = '{SECRET}'",
        f"{LOCAL}apikey = {SECRET}",
        f"{LOCAL}headers = {{ authorization = '{SECRET}' }}",
        f"[upstreams.local]\napikey = '{SECRET}'",
        f"upstreams.local = 'https://{SECRET}@example.com'",
        f"upstreams.local.base_url = ['https://{SECRET}@example.com']",
    ],
)
def test_a_key_in_the_wrong_place_is_never_quoted(file):
    assert SECRET not in mistake(file)


SAVED = {
    "BOM": codecs.BOM_UTF8 + SAMPLE.encode(),
    "CRLF": SAMPLE.replace("\n", "\r\n"),
    "UTF-16": SAMPLE.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 BE": codecs.BOM_UTF16_BE + SAMPLE.encode("utf-16-be"),
    "UTF-16, no BOM": SAMPLE.encode("utf-16-le"),
    "stray spaces": SAMPLE.replace("\n", " \n\t").replace(URL, f" {URL} "),
    "letter case": SAMPLE.replace("paused", "Paused").replace("http", "HTTP"),
    "quoted values": SAMPLE.replace("= 1", '= "1"').replace("true", '"True"'),
}


@pytest.mark.parametrize("file", SAVED.values(), ids=SAVED)
def test_how_the_file_was_saved_or_typed_does_not_matter(file):
    settings = load(file)
    assert settings.upstream("local").stop_reasons == {"på": "paused"}
    assert settings == load(SAMPLE)


def test_stray_spaces_and_letter_case_in_variables_do_not_matter():
    variables = {"port": " 1\r", "mode": "Guard ", "upstream": f" a={URL},  b={URL}\r"}
    assert load(None, variables) == load(port="1", upstream=[f"a={URL}", f"b={URL}"])


def test_the_manuals_example_loads():
    manual = (Path(__file__).parents[2] / "docs/settings.md").read_text()
    example = re.search(r"```toml\n(.*?)```", manual, re.DOTALL)[1]
    assert load(re.sub(r"(?m)^ca_file.*", "", example)).upstream("local").trust_done


def test_a_mistake_stops_the_service_with_exit_code_2():
    words = [sys.executable, "-m", "lastword", "serve", "--port", "http"]
    done = subprocess.run(words, capture_output=True, text=True, timeout=60, check=False)
    assert (done.returncode, done.stdout) == (2, "")
    assert re.fullmatch("lastword: --port: port: expected .*\n", done.stderr)


@pytest.mark.parametrize("size", ["lots", "64 megs"])
def test_a_bad_size_says_what_was_expected(size):
    line = mistake(f'max_request_bytes = "{size}"')
    assert re.fullmatch("lastword.toml: max_request_bytes: expected .*64MiB.*", line)


@pytest.mark.parametrize("url", [f"example.com/{SECRET}?alt=sse", f"{SECRET}@example.com?a=b"])
def test_a_url_with_no_scheme_is_not_quoted_as_a_name(url):
    assert SECRET not in mistake(upstream=[url])


def load_with_keys(file, **environ):
    Path("lastword.toml").write_text(file)
    return load_settings({}, environ)


HOLDS = 'api_key_env = "LOCAL_KEY"\n'
LENDS = f'{HOLDS}lend_key = true\nmodels = ["m"]\n'


def test_retries_are_as_the_mode_has_them_until_set_at_the_top_or_for_an_upstream():
    unset, modes = load().upstream("openai"), ("observe", "guard", "rescue", "hold")
    assert [unset.retries_in(mode) for mode in modes] == [0, 0, 2, 2]
    assert load("retries = 0").upstream("openai").retries_in("rescue") == 0
    settings = load(f"retries = 3\n{LOCAL}retries = 0")
    assert (settings.upstream("openai").retries, settings.upstream("local").retries) == (3, 0)


def test_a_fallbacks_model_may_have_slashes():
    (target,) = load(LOCAL + 'fallbacks = ["openai/org/m"]').upstream("local").fallbacks
    assert (target.upstream, target.model) == ("openai", "org/m")


def test_tokens_come_from_a_variable_and_are_never_shown():
    tokens = [SECRET * 2, SECRET * 3]
    settings = load(None, {"access_tokens": ", ".join(tokens)})
    assert [token.get_secret_value() for token in settings.access_tokens] == tokens
    assert SECRET not in repr(settings) + settings.model_dump_json()


def test_origins_are_written_as_a_browser_sends_them():
    settings = load('allowed_origins = ["HTTPS://App.example:443/", "http://localhost:8080"]')
    assert settings.allowed_origins == ("https://app.example", "http://localhost:8080")


@pytest.mark.parametrize(
    ("file", "told"),
    [
        ("retries = 21", "retries: expected less than or equal to 20"),
        ("retries = true", "retries: expected a number"),
        ("retry_budget = nan", "retry_budget: expected"),
        ("skip_after = 0", "skip_after: expected greater than or equal to 1"),
        (f'access_tokens = ["{SECRET}"]', "access_tokens.0: expected at least 16"),
        (f'access_tokens = ["{SECRET * 2};"]', "access_tokens.0: expected at least 16"),
        (f'access_tokens = {{ a = "{SECRET}" }}', "access_tokens: expected a list"),
        (f'access_token = "{SECRET}"', "did you mean access_tokens?"),
        ('allowed_hosts = ["a.example:80"]', "expected a host's name with no scheme or port"),
        ('allowed_origins = ["*"]', "expected an origin such as"),
        (f'{LOCAL}api_key = "{SECRET}"', "did you mean api_key_env?"),
        (f'{LOCAL}api_key_env = "{SECRET}"', "expected a variable's name in capitals"),
        (f'{LOCAL}lend_key = "{SECRET}"', "lend_key: expected a valid boolean"),
        (f'{LOCAL}api_key_env = "UNSET"', "expected a key in the variable UNSET"),
        (f'{LOCAL}api_key_env = "TWO_LINES"', "expected one line of ASCII in the variable"),
        (f'{LOCAL}lend_key = true\nmodels = ["m"]', "lend_key: expected api_key_env too"),
        (f"{LOCAL}{HOLDS}lend_key = true", "lend_key: expected models too"),
        ('[upstreams.openai]\nlend_key = true\nmodels = ["m"]', "variable OPENAI_API_KEY"),
        (f'{LOCAL}fallbacks = ["opnai"]', "fallbacks: expected one of openai, "),
        (f'{LOCAL}fallbacks = ["local"]', 'or a model: "local/MODEL"'),
        (f"{LOCAL}fallbacks = [1]", 'expected "UPSTREAM" or "UPSTREAM/MODEL"'),
        (f"{LOCAL}fallbacks = {['openai'] * 11}", "at most 10"),
        ('[upstreams.openai]\nfallbacks = ["gemini"]', "gemini speaks gemini: expected openai"),
    ],
)
def test_a_mistake_about_retries_or_keys_is_named_and_quotes_no_secret(file, told):
    with pytest.raises(SettingsError) as caught:
        load_with_keys(file, LOCAL_KEY=SECRET, TWO_LINES=f"{SECRET}\n{SECRET}")
    assert told in str(caught.value)
    assert SECRET not in str(caught.value)


@pytest.mark.parametrize(
    ("local", "fallback", "warning"),
    [
        ("", "local", None),
        (LENDS, "local/m", None),
        (HOLDS, "local", "unless you set lend_key"),
        (LENDS, "local/large", "does not list that model"),
        ("", "openai/small", "with no key at all: OPENAI_API_KEY is not set"),
    ],
)
def test_a_fallback_that_will_not_work_is_warned_of(local, fallback, warning):
    file = f'{LOCAL}{local}[upstreams.openai]\nfallbacks = ["{fallback}"]'
    found = find_surprises(load_with_keys(file, LOCAL_KEY=SECRET), {"LOCAL_KEY": SECRET})
    assert [line.endswith(warning) for line in found] == ([True] if warning else [])


def test_severity_is_set_at_the_top_or_for_an_upstream():
    settings = load(f'fail_on = "stray_text"\n{LOCAL}strict = true\nfail_on = ["Repetition"]')
    local, other = settings.upstream("local"), settings.upstream("openai")
    assert (local.strict, local.fail_on) == (True, ("repetition",))
    assert (other.strict, other.fail_on) == (False, ("stray_text",))


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ('fail_on = ["loop"]', "repetition"),
        ('tolerate = ["missing_terminal"]', "trust_done"),
        ('tolerate = ["stray_text"]\nfail_on = ["stray_text"]', "only one of them"),
    ],
)
def test_a_code_that_cannot_apply_is_refused(lines, expected):
    assert expected in mistake(LOCAL + lines)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_secrets_come_from_files_as_people_save_them(encoding):
    saved = {"tokens": f"{'a' * 16}\r\n\r\n{'b' * 16},\r\n", "jwt": "j" * 32 + "\n", "key": SECRET}
    for name, text in (saved | {"db": "postgresql://me:pw@db/x\n"}).items():
        Path(name).write_text(text, encoding, newline="")
    settings = load(
        f'access_tokens_file = "tokens"\n{LOCAL}api_key_file = "key"',
        {"jwt_secret_file": "jwt", "database_url_file": "db"},
    )
    secrets = (*settings.access_tokens, settings.jwt_secret, settings.database)
    assert [secret.get_secret_value() for secret in secrets] == [
        "a" * 16,
        "b" * 16,
        "j" * 32,
        "postgresql://me:pw@db/x",
    ]
    assert settings.upstreams["local"].key_in({}) == SECRET
    assert settings.upstreams["openai"].key_in({"OPENAI_API_KEY_FILE": "key"}) == SECRET


@pytest.mark.parametrize(
    ("file", "told"),
    [
        ('access_tokens_file = "none"', "access_tokens_file: .*none: No such file"),
        ('access_tokens_file = "short"', "access_tokens_file: .*16"),
        ('access_tokens_file = "short"\naccess_tokens = []', "but not both"),
        ('jwt_secret_file = "empty"', "jwt_secret_file: .*it is empty"),
        (f'{LOCAL}api_key_file = "empty"', "local.api_key_file: .*it is empty"),
        (f'{LOCAL}api_key_file = "short"\napi_key_env = "A"', "but not both"),
    ],
)
def test_a_mistake_in_a_secrets_file_is_named_without_the_secret(file, told):
    Path("short").write_text(SECRET)
    Path("empty").write_text("\n")
    assert re.search(told, said := mistake(file))
    assert SECRET not in said


@pytest.mark.parametrize("key", ["ca_file", "tls_cert_file", "access_tokens_file"])
def test_a_tilde_that_names_no_user_is_part_of_the_path(key):
    path = "~no-such-user/file"
    assert f"{path}: No such file" in mistake(f'{key} = "{path}"')
    assert f"{path}: No such file" in mistake("", {key: path})


def test_a_tilde_that_names_no_user_is_kept_for_a_key_and_a_database():
    with pytest.raises(SettingsError, match="~no-such-user/key: No such file"):
        load_settings({}, {"OPENAI_API_KEY_FILE": "~no-such-user/key"})
    assert (
        load(database="~no-such-user.db").database.get_secret_value().endswith("/~no-such-user.db")
    )


def test_captures_without_a_stream_log_are_told_once_and_hide_no_other_mistake():
    file = f'capture = "failures"\nstream_log = false\n{LOCAL}fallbacks = ["nowhere"]'
    captures, fallbacks = mistake(file).splitlines()
    assert "expected stream_log = true" in captures
    assert "upstreams.local.fallbacks" in fallbacks
