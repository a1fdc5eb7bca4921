"""The built book, as Chromium shows it with the network blocked. Run `make book` first."""

import functools
import http.server
import io
import shutil
import threading
from pathlib import Path
from urllib.parse import unquote, urldefrag, urlparse

import numpy as np
import pytest
import yaml
from PIL import Image

pytestmark = pytest.mark.site
ROOT = Path(__file__).parents[2]
SITE = ROOT / "_build" / "html"
TOC = yaml.safe_load((ROOT / "_toc.yml").read_text())
PAGES = [f"{TOC['root']}.html"] + [
    f"{c['file']}.html" for part in TOC["parts"] for c in part["chapters"]
]
PAGES += sorted(str(path.relative_to(SITE)) for path in SITE.glob("chapters/source/**/*.html"))


class Quiet(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def address():
    assert SITE.exists(), "Run `make book` first."
    with http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(Quiet, directory=SITE)
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    program = next(
        filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
    )
    assert program, "Install Chromium, and put it on the PATH."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def phone(browser, address):
    """A dark page of a phone's width. `faults` collects errors and requests to the outside."""
    page = browser.new_page(viewport={"width": 375, "height": 740}, color_scheme="dark")
    page.faults, page.loaded = [], set()

    def block(route):
        page.faults.append(route.request.url)
        route.abort()

    page.route(lambda url: not url.startswith(address), block)
    page.on(
        "console",
        lambda m: m.type in ("error", "warning") and page.faults.append(f"{m.text} {m.location}"),
    )
    page.on("pageerror", lambda error: page.faults.append(str(error)))
    page.on("request", lambda request: page.loaded.add(request.url))
    yield page
    page.close()


def file_of(url):
    return SITE / unquote(urlparse(url).path).lstrip("/")


@pytest.mark.parametrize("name", PAGES)
def test_page(name, phone, address):
    phone.goto(address + name)
    if phone.locator(".math").count():
        phone.wait_for_function(
            "[...document.querySelectorAll('.math')].every(m => m.querySelector('mjx-container'))"
        )
        assert not phone.locator("mjx-merror").count()
    assert phone.evaluate("[...document.images].every(i => i.naturalWidth > 0 && i.alt)")
    assert phone.evaluate("document.documentElement.scrollWidth") <= 375
    assert not phone.locator(".output.stderr, .output.traceback").count()

    for link in set(phone.evaluate("[...document.links].map(a => a.href)")):
        if link.startswith(address):
            url, fragment = urldefrag(link)
            assert file_of(url).is_file(), link
            assert not fragment or f'id="{unquote(fragment)}"' in file_of(url).read_text("utf-8"), (
                link
            )

    assert phone.evaluate("document.documentElement.dataset.theme") == "dark"
    for figure in phone.locator("article figure img:visible").all():
        shades = np.asarray(Image.open(io.BytesIO(figure.screenshot())).convert("L"))
        assert np.quantile(shades, 0.9) - shades.min() > 130  # dark ink on a light ground

    for slider in phone.locator("figure.slider").all():
        before = slider.locator("img:visible").get_attribute("src")
        slider.locator("input").press("End")
        assert slider.locator("img:visible").get_attribute("src") != before

    assert sum(file_of(url).stat().st_size for url in phone.loaded if url.startswith(address)) < 5e6
    assert not phone.faults


def test_search(phone, address):
    phone.goto(address + "search.html?q=causal+entropy")
    phone.wait_for_selector("#search-results a[href*='chapters/quadrature.html']")
    assert not phone.faults


def test_an_animation_plays(phone, address):
    phone.goto(address + "chapters/ring-road.html")
    phone.get_by_role("button", name="Play").click()
    phone.wait_for_function("document.querySelector('figure.slider input').value > 1")
    assert phone.locator("figure.slider img").first.is_hidden()
