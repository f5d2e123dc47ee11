"""The viewer in Chromium, under JupyterLab and as its own page. Screenshots go to COLADA_SCREENSHOTS, if set."""

import os
import re
import secrets
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
import requests
from playwright.sync_api import expect, sync_playwright

NOTEBOOK = Path(__file__).parents[1] / "nbs/tutorials/05_stress_test.ipynb"
expect.set_options(timeout=120_000)


@pytest.fixture
def page(tool):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=tool("chromium", "chromium"))
        page = browser.new_page(viewport={"width": 1366, "height": 1000})
        page.set_default_timeout(120_000)
        yield page
        browser.close()


@contextmanager
def serving(words, folder, **environment):
    """Runs a server on a free loopback port, and yields its process and address once it answers."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    private = {name: str(folder / name) for name in ("JUPYTER_CONFIG_DIR", "JUPYTER_RUNTIME_DIR")}
    server = subprocess.Popen(
        [*words, "--no-browser", "--port", str(port)],
        cwd=folder,
        env=os.environ | private | environment,
        stdout=subprocess.PIPE,
        text=True,
    )
    try:
        while not any(each.status == "LISTEN" for each in psutil.Process(server.pid).net_connections()):
            assert server.poll() is None
            time.sleep(0.1)
        yield server, f"http://127.0.0.1:{port}"
    finally:
        server.terminate()
        server.wait(60)


def drag_to_16x(page, name):
    viewer = page.locator(".colada").first
    ours = viewer.locator(".colada-column", has_text="colada")
    expect(ours).to_contain_text("dB")
    viewer.scroll_into_view_if_needed()
    psnr, picture = (
        float(re.search(r"([\d.]+) dB", ours.inner_text())[1]),
        ours.locator("img").first.screenshot(),
    )

    viewer.locator(".colada-rate .noUi-handle").hover()
    track = viewer.locator(".colada-rate .noUi-base").bounding_box()
    page.mouse.down()
    page.mouse.move(track["x"] + track["width"] * 14 / 30, track["y"], steps=12)
    page.mouse.up()
    expect(viewer).to_contain_text("mask: 16.0X")
    expect(ours).to_contain_text("dB")
    assert float(re.search(r"([\d.]+) dB", ours.inner_text())[1]) < psnr - 3
    assert ours.locator("img").first.screenshot() != picture

    if folder := os.environ.get("COLADA_SCREENSHOTS"):
        page.wait_for_timeout(20_000)  # for the curve
        page.screenshot(path=Path(folder, f"{name}.png"))


def test_the_stress_test_notebook_in_jupyterlab(page, tmp_path):
    shutil.copy(NOTEBOOK, tmp_path)
    token = secrets.token_hex()
    words = ["jupyter-lab", "--ip=127.0.0.1", "--LabApp.expose_app_in_browser=True", "--LabApp.news_url=None"]
    words += [
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
    ]
    words += ["--allow-root"] if os.geteuid() == 0 else []
    with serving(words, tmp_path, JUPYTER_TOKEN=token, IN_TEST="1") as (_, address):
        page.goto(f"{address}/lab/tree/{NOTEBOOK.name}?token={token}")
        page.wait_for_function("window.jupyterapp?.shell.currentWidget?.sessionContext?.kernelDisplayStatus == 'idle'")
        page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells').then(() => null)")
        assert (
            page.evaluate(
                "jupyterapp.shell.currentWidget.model.toJSON().cells.flatMap(c => c.outputs ?? []).filter(o => o.ename)"
            )
            == []
        )
        page.evaluate(
            "jupyterapp.commands.execute('apputils:change-theme', {theme: 'JupyterLab Dark'}).then(() => null)"
        )
        page.evaluate("jupyterapp.shell.currentWidget.content.scrollToItem(3).then(() => null)")
        drag_to_16x(page, "jupyterlab")


def test_colada_view(page, tmp_path):
    with serving(["colada", "view"], tmp_path) as (server, address):
        link = server.stdout.readline().split()[-1]
        listening = [each for each in psutil.Process(server.pid).net_connections() if each.status == "LISTEN"]
        assert {each.laddr.ip for each in listening} == {"127.0.0.1"}
        for closed in ("/", "/?token=wrong", "/api/kernels"):
            assert requests.get(address + closed, allow_redirects=False).status_code in (302, 403, 404)

        page.goto(link)
        drag_to_16x(page, "page")
        page.get_by_text("Save figure").click()
        expect(page.locator(".colada")).to_contain_text("Saved demo-16X-1.png")
        assert (tmp_path / "demo-16X-1.png").exists()
