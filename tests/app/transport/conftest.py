import pytest

from lastword.net.transport import make_ssl_context
from tests.app.transport.rig import Rig
from tests.support.forward_proxy import ForwardProxy
from tests.support.tls import Authority
from tests.support.upstream import Upstream


@pytest.fixture(scope="session")
def authority():
    return Authority()


@pytest.fixture(scope="session")
def context(authority, tmp_path_factory):
    return make_ssl_context(authority.write(tmp_path_factory.mktemp("tls") / "ca.pem"))


@pytest.fixture
def rig(route, loop, authority, context, monkeypatch):
    def tls_if(is_wanted):
        return authority.server_context() if is_wanted else None

    with (
        Upstream(tls_if(route.endswith("-tls"))) as up,
        ForwardProxy(tls_if(route.startswith("https"))) as proxy,
    ):
        if "proxy" in route:
            monkeypatch.setenv("ALL_PROXY", proxy.url)
        rig = Rig(route, up, context)
        rig.proxy, rig.new_loop = proxy, pytest.importorskip(loop).new_event_loop
        yield rig
