"""The `page` fixture drives a page, and records its errors and requests."""

from pathlib import Path

from support.browsers import PHONE_WIDTH

VIOLATING_PAGE = """<!doctype html>
<meta http-equiv="Content-Security-Policy" content="img-src 'none'">
<button onclick="this.textContent = 'Pressed'" onkeyup="throw new Error('typed')">Press</button>
<img src="%s/tile.png">
"""


def test_errors_and_blocked_requests_are_recorded(page, serve):
    Path("page.html").write_text(VIOLATING_PAGE % serve(lambda path: (200, {}, b"")))
    page.open("page.html", width=PHONE_WIDTH)
    page.click("button")
    page.press_keys("a")
    page.save_screenshot("page.png")
    assert page.get_texts("button") == ["Pressed"]
    assert page.run_script("return innerWidth") == PHONE_WIDTH
    assert Path("page.png").read_bytes().startswith(b"\x89PNG")
    violations = " ".join(page.drain_violations())
    assert "typed" in violations
    assert "blocked http://127.0.0.1" in violations


def test_requests_are_recorded(page, serve):
    url = serve(lambda path: (200, {}, b""))
    Path("page.html").write_text(f'<!doctype html><img src="{url}/tile.png">')
    page.open("page.html")
    assert f"requested {url}/tile.png" in page.drain_violations()
