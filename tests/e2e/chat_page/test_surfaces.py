"""A2UI surfaces: what they show, what they send, and what they can't do."""

import json

import pytest
from playwright.sync_api import expect

from lastword.cli.demo.agents import DELIVERY_FORM
from tests.e2e.chat_page.forms import (
    bound,
    call,
    column,
    draws,
    last_heard,
    line,
    lines,
    options,
    part,
    pressing,
    text,
)
from tests.e2e.chat_page.steps import before_and_after_a_reload, calls, finished, says, send
from tests.e2e.pages import HOSTILE, button
from tests.e2e.shop_agent import PNG

pytestmark = pytest.mark.slow


def test_a_form_is_filled_in_outlasts_a_reload_and_is_sent(page, up):
    named = [{"condition": call("required", value=bound("/name")), "message": "Give a name."}]
    many = {"variant": "multipleSelection", "filterable": True, "options": options("Ham", "Egg")}
    form = column(
        part("Name", "TextField", label="Name", value=bound("/name"), checks=named),
        part("Pin", "TextField", label="PIN", value=bound("/pin"), variant="obscured"),
        text("Echo", call("formatString", value="Hello, ${/name}!")),
        part("Gift", "CheckBox", label="Gift", value=bound("/gift")),
        part("Size", "ChoicePicker", options=options("Small", "Large"), value=bound("/size")),
        part("Extras", "ChoicePicker", value=bound("/extras"), **many),
        part("Count", "Slider", label="Count", max=9, value=bound("/count")),
        part("Day", "DateTimeInput", label="Day", enableDate=True, value=bound("/day")),
        *pressing("Order", {"all": bound("/"), "fixed": 1}, checks=named),
    )
    up.script(draws(*form, data={"size": ["small"]}), says("Fill it in."), says("Ordered."))
    send(page)
    finished(page)
    expect(button(page, "Order")).to_be_disabled()
    name = page.get_by_label("Name", exact=True)
    name.press_sequentially("A")
    name.press("Backspace")
    expect(page.locator(".complaint").first).to_have_text("Give a name.")
    name.press_sequentially("Ann")
    for label, value in {"PIN": "1234", "Count": "3", "Day": "2030-01-31"}.items():
        page.get_by_label(label, exact=True).fill(value)
    for label in ("Gift", "Large", "Ham", "Egg"):
        page.get_by_label(label, exact=True).check()
    page.get_by_label("Filter").fill("eg")
    expect(page.get_by_label("Ham")).to_be_hidden()
    for _ in before_and_after_a_reload(page):
        expect(page.get_by_text("Hello, Ann!")).to_be_visible()
        expect(page.get_by_label("Day", exact=True)).to_have_value("2030-01-31")
    button(page, "Order").dblclick()
    expect(page.locator(".blocks > .markdown").last).to_have_text("Ordered.")
    framed, data = last_heard(up).split(" Its data: ")
    assert framed == 'On surface "form", I chose "order".'
    chosen = {"size": ["large"], "extras": ["ham", "egg"], "count": 3, "day": "2030-01-31"}
    assert json.loads(data) == {"all": {"name": "Ann", "gift": True, **chosen}, "fixed": 1}
    assert len(up.requests) == 3
    expect(button(page, "Edit")).to_have_count(1)


def test_a_list_has_a_scope_for_each_item_inside_tabs_and_a_modal(page, up):
    price = "${name}: ${formatCurrency(value: ${price}, currency: 'USD')}"
    surface = (
        part("root", "Tabs", tabs=[{"title": "A", "child": "a"}, {"title": "B", "child": "b"}]),
        text("a", "First"),
        part("b", "Modal", trigger="Open", content="list"),
        *pressing("Open"),
        part("list", "List", children={"path": "/items", "componentId": "item"}),
        part("item", "Row", children=["price", "Buy"]),
        text("price", call("formatString", value=price)),
        *pressing("Buy", {"name": bound("name"), "shop": bound("/shop")}),
    )
    items = [{"name": "Tea", "price": 2}, {"name": "Jam", "price": 1200.5}]
    up.script(draws(*surface, data={"items": items, "shop": 7}), says("Look."), says("Bought."))
    send(page)
    finished(page)
    page.get_by_role("tab", name="B").click()
    expect(page.get_by_text("First", exact=True)).to_be_hidden()
    button(page, "Open").click()
    expect(page.locator("dialog .row > .markdown")).to_have_text(["Tea: $2.00", "Jam: $1,200.50"])
    button(page, "Buy").last.click()
    expect(page.get_by_text("Bought.", exact=True)).to_be_visible()
    assert last_heard(up).endswith('"buy". Its data: {"name": "Jam", "shop": 7}')
    expect(page.locator("dialog")).to_be_hidden()


def test_a_later_turn_changes_a_surface_and_that_outlasts_a_regeneration(page, up):
    def turn(*said):
        return calls("draw", lines=said), says("Here.")

    first = lines(*column(text("State", bound("/state")), *pressing("Pay")), data={"state": "Due"})
    paid = line("updateDataModel", path="/state", value="Paid")
    up.script(*turn(*first), *turn(paid), *turn(line("deleteSurface")), says("No."))
    send(page)
    button(page, "Pay").click()
    for _ in before_and_after_a_reload(page):
        expect(page.locator(".surface")).to_contain_text(["Due", "Paid"])
        expect(button(page, "Pay").last).to_be_enabled()
        expect(button(page, "Pay").first).to_be_disabled()
    button(page, "Regenerate").click()
    expect(page.get_by_text("This is closed.")).to_be_visible()
    button(page, "Regenerate").click()
    expect(page.get_by_text("No.", exact=True)).to_be_visible()
    for _ in before_and_after_a_reload(page):
        expect(page.get_by_text("This is closed.")).to_be_visible()


def test_a_bad_surface_is_reported_once_for_each_message(page, up):
    bad = draws(part("root", "Carousel"))
    up.script(bad, says("One."), bad, says("Two."), says("Three."))
    send(page)
    for _ in before_and_after_a_reload(page):
        expect(page.locator(".blocks > .markdown")).to_have_text(["One.", "Two."])
        finished(page)
        expect(page.locator(".surface")).to_contain_text(["can't be shown"] * 2)
    send(page, "Leave it")
    expect(page.locator(".blocks > .markdown")).to_have_text(["One.", "Two.", "Three."])
    heard = [m["content"] for m in up.requests[-1].json()["messages"] if m["role"] == "user"]
    assert heard[::2] == ["Hello", "Leave it"]
    assert heard[1].startswith('The page could not show your last surface. Error "VALIDATION_FA')
    assert "Carousel" in heard[1]


def test_a_surface_injects_no_markup_and_loads_nothing(page, up):
    remote, script = f"{up.url}/seen.png", "javascript:alert(1)"
    opening = {"functionCall": call("openUrl", url=script)}
    surface = column(
        part("Text", "Text", text=f"{HOSTILE} ![x]({remote})", variant=HOSTILE, onclick="x()"),
        part("Field", "TextField", label=HOSTILE, value=HOSTILE),
        part("Icon", "Icon", name={"svgPath": "M0 0h24v24z"}),
        part("Remote", "Image", url=remote, description="far"),
        part("Inline", "Image", url=PNG),
        part("Svg", "Image", url="data:image/svg+xml;base64,PHN2Zy8+"),
        part("Video", "Video", url=script),
        part("Audio", "AudioPlayer", url=remote),
        part("Link", "Button", child="label", action=opening),
        text("label", "Open"),
    )
    up.script(draws(*surface), says("Look."))
    send(page)
    finished(page)
    expect(page.get_by_label(HOSTILE)).to_have_value(HOSTILE)
    expect(page.locator(".surface :is(script, b, [onclick], video, audio)")).to_have_count(0)
    expect(page.locator(".surface img")).to_have_attribute("src", PNG)
    expect(page.locator(".surface [href]")).to_have_text(["Image: x", "Image: far", "Audio"])


DRAW = """async (lines) => {
  const { Surface } = await import("/static/surface/surface.js");
  const surface = new Surface("form", "test");
  for (const line of lines) surface.add(line);
  const { view, problem } = surface.draw();
  const words = (view) => view.children?.map(words).join("") ?? view;
  return "polluted" in {} || (problem ?? words(view));
}"""


def test_what_is_wrong_or_too_much_is_named(page):
    doubling = [part(f"n{n}", "Row", children=[f"n{n + 1}"] * 2) for n in range(30)]
    bomb = part("root", "Card", child="n0"), *doubling, part("n30", "Divider")
    repeated = part("root", "List", children={"path": "/all", "componentId": "one"})
    nested = '{"call": "not", "args": {"value": ' * 2000 + "1" + "}}" * 2000
    created, fine, _ = lines(text("root", "fine"))
    large, many = [0] * 100_000, [0] * 999
    counting = text("one", call("numeric", value={"path": "/large"}))
    cases = [
        ("200000 characters", lines(repeated, counting, data={"all": many, "large": large})),
        (
            "200000 characters",
            lines(repeated, part("one", "Divider", weight=large), data={"all": many}),
        ),
        ("may nest 32 deep", lines(part("root", "Card", child="root"))),
        ("5000 components", lines(*bomb)),
        ("200000 characters", lines(repeated, text("one", "x" * 999), data={"all": [0] * 999})),
        ("1000000 characters", lines(text("root", "x" * 1_000_000))),
        ("expressions may nest", [created, fine.replace('"fine"', nested)]),
        ("expressions may nest", lines(text("root", call("formatString", value="${" * 999)))),
        ("have the key", [created, line("updateDataModel", path="/__proto__/polluted", value=1)]),
        ("have the key", [created, line("updateDataModel", path="/a/4000000000", value=1)]),
        ('the id "root"', [created]),
        ('the id "gone"', lines(part("root", "Card", child="gone"))),
        ('needs "text"', lines(part("root", "Text"))),
        ("no component of", lines(part("root", "constructor"))),
        ("no function of", lines(text("root", call("constructor")))),
        ("must come before", [fine]),
        ("exactly one of", ['{"beginRendering": {}}']),
        ("must be v0.9", [created.replace("v0.9", "v2")]),
        ("has the surfaceId", [created.replace("form", "other")]),
        ("malformed", [created, "{half"]),
        ("malformed", lines(part("root", "Tabs", tabs=[None]))),
    ]
    for words, said in cases:
        assert words in page.evaluate(DRAW, said)


def test_the_catalogs_functions(page):
    cases = {
        "formatDate(value: '2030-01-05T15:04', format: 'E d MMMM yy, h:mm a')": (
            "Sat 5 January 30, 3:04 PM"
        ),
        "formatNumber(value: 1234.567, decimals: 1)": "1,234.6",
        "pluralize(value: ${/n}, one: 'cup', other: 'cups')": "cups",
        "not(value: length(value: 'abc', max: 2))": "true",
        "numeric(value: ${/n}, min: 3)": "false",
        "email(value: 'a@b')": "false",
        "regex(value: 'abc', pattern: '^[a-z]+[0-9]{2}$')": "false",
        # Neither would ever end, so neither is tried.
        f"regex(value: '{'a' * 60}!', pattern: '^(a+)+$')": "true",
        f"regex(value: '{'a' * 60}!', pattern: '^{'a*' * 20}$')": "true",
    }
    for expression, shown in cases.items():
        template = call("formatString", value=f"\\${{ ${{{expression}}}")
        assert page.evaluate(DRAW, lines(text("root", template), data={"n": 2})) == f"${{ {shown}"


def test_the_demos_form_can_be_shown(page):
    shown = page.evaluate(DRAW, lines(*DELIVERY_FORM, data={"order": 7}))
    assert shown.startswith("Delivery of order 7")
