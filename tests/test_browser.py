"""The viewer in Chromium, under JupyterLab and as its own page. Screenshots go to COLADA_SCREENSHOTS, if set."""

import json
import os
import re
import secrets
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import nbformat
import numpy as np
import psutil
import pytest
import requests
from PIL import Image
from playwright.sync_api import expect, sync_playwright

import colada
from colada.formats.fastmri_files import write_fastmri

expect.set_options(timeout=60_000)


@pytest.fixture
def page(tool):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=tool("chromium", "chromium"))
        page = browser.new_page(viewport={"width": 1366, "height": 650})
        page.set_default_timeout(60_000)
        errors, hosts = [], set()
        page.on("pageerror", lambda error: errors.append(error.stack))
        page.on("request", lambda request: hosts.update(re.findall(r"^https?://([^:/]+)", request.url)))
        yield page
        browser.close()
    assert hosts == {"127.0.0.1"} and not [error for error in errors if "blob:" in error]  # our scripts are blobs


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


def column(page, name):
    return page.locator(".colada-column").filter(has=page.get_by_role("heading", name=name, exact=True))


def psnr_of(page, name="colada"):
    """Waits until the panel is current."""
    expect(column(page, name)).not_to_have_class(re.compile("stale"))
    return float(re.search(r"PSNR ([\d.]+) dB", column(page, name).inner_text())[1])


def type_into(page, name, text):
    page.locator(f"input[name={name}][data-unit]").fill(text)
    page.keyboard.press("Enter")


def drag_to_16x(page):
    before, track = psnr_of(page), page.locator(".colada-rate [type=range]")
    track.scroll_into_view_if_needed()
    box = track.bounding_box()
    page.mouse.move(box["x"] + box["width"] * 0.1, middle := box["y"] + box["height"] / 2)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * 14 / 30, middle, steps=12)
    page.mouse.up()
    expect(column(page, "reference")).to_contain_text("mask: 16.0X")
    assert psnr_of(page) < before - 3


def saved(page, kind):
    with page.expect_download() as download:
        page.get_by_role("button", name=kind).click()
    return download.value


def screenshot(page, name):
    if folder := os.environ.get("COLADA_SCREENSHOTS"):
        page.wait_for_timeout(30_000)  # for the curve
        page.screenshot(path=Path(folder, f"{name}.png"))


STRESS = """
import time, colada

class Slow(colada.Reconstructor):
    def predict(self, measurement):
        time.sleep(0.2)
        return measurement.coil_images

colada.stress_test(colada.phantoms(1, slices=3, size=96), [Slow(), "colada"], seeds=3)
"""


def test_the_stress_test_in_jupyterlab(page, tmp_path, monkeypatch):
    monkeypatch.delenv("TQDM_DISABLE", raising=False)
    page.set_viewport_size({"width": 1366, "height": 1200})
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    nbformat.write(
        nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(STRESS)], metadata=kernel), tmp_path / "a.ipynb"
    )
    token = secrets.token_hex()
    words = ["jupyter-lab", "--ip=127.0.0.1", "--LabApp.expose_app_in_browser=True", "--LabApp.news_url=None"]
    words += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate", "--LabApp.extension_manager=readonly"]
    words += ["--allow-root"] if os.geteuid() == 0 else []
    with serving(words, tmp_path, JUPYTER_TOKEN=token) as (_, address):
        page.goto(f"{address}/lab/tree/a.ipynb?token={token}")
        page.wait_for_function("window.jupyterapp?.shell.currentWidget?.sessionContext?.kernelDisplayStatus == 'idle'")
        page.evaluate("void jupyterapp.commands.execute('notebook:run-all-cells')")
        expect(bar := page.get_by_text(re.compile(r"\d+%\|"))).to_have_count(1)
        expect(page.locator(".colada")).to_be_visible()
        expect(bar).to_have_count(0)
        expect(page.locator("[data-mime-type='application/vnd.jupyter.stderr']")).to_have_count(0)

        worst = page.get_by_role("button", name=re.compile("dB: slice")).first
        listed = float(worst.inner_text().split()[0])
        assert abs(psnr_of(page) - listed) < 0.06
        type_into(page, "acceleration", "4")
        assert psnr_of(page) > listed + 3
        column(page, "colada").locator("canvas").first.click()
        shown = page.locator(".colada-slice").inner_text()
        page.keyboard.press("ArrowDown" if shown == "2" else "ArrowUp")
        expect(page.locator(".colada-slice")).not_to_have_text(shown)
        worst.click()
        expect(column(page, "reference")).to_contain_text("mask: 16.0X")
        assert abs(psnr_of(page) - listed) < 0.06
        assert saved(page, "PDF").path().read_bytes().startswith(b"%PDF")
        screenshot(page, "jupyterlab")


def test_the_page_is_private_fits_a_laptop_and_survives_a_reload(page, tmp_path):
    with serving(["colada", "view"], tmp_path) as (server, address):
        link = server.stdout.readline().split()[-1]
        listening = [each for each in psutil.Process(server.pid).net_connections() if each.status == "LISTEN"]
        assert {each.laddr.ip for each in listening} == {"127.0.0.1"}
        for closed in ("/", "/?token=wrong", "/socket", "/socket?token=é"):
            assert requests.get(address + closed).status_code == 403

        page.goto(link)
        drag_to_16x(page)
        assert page.evaluate("document.documentElement.scrollHeight <= 650 && document.body.scrollWidth <= 1366")
        page.emulate_media(color_scheme="dark")
        expect(page.locator(".colada")).to_have_css("color", "rgb(255, 255, 255)")

        download, psnr = saved(page, "PNG"), psnr_of(page)
        assert download.suggested_filename == "demo-slice0-16X.png" and not list(tmp_path.glob("*.png"))
        assert json.loads(Image.open(download.path()).info["Title"])["true_acceleration"] == 16
        page.reload()
        assert psnr_of(page) == psnr and not psutil.Process(server.pid).children()
        screenshot(page, "page")

    expect(page.locator(".colada-message")).to_contain_text("has stopped")
    expect(page.locator(".colada-column:not(.colada-stale)")).to_have_count(0)


def test_labels_are_true_and_pictures_can_be_worked_on(page, tmp_path, subtests):
    full, other = colada.phantoms(2, slices=4, size=64, coils=4)
    write_fastmri(full, tmp_path / "full.h5")
    write_fastmri(other.undersample(8), tmp_path / "<img src=x>.h5")
    (tmp_path / "broken.h5").write_text("half of a download")
    (tmp_path / "list.txt").write_text("full.h5\t1 3\n<img src=x>.h5\nbroken.h5\n")
    with serving(["colada", "view", "list.txt", "--model", "colada"], tmp_path) as (server, _):
        page.goto(server.stdout.readline().split()[-1])
        usual, message, truth = psnr_of(page), page.locator(".colada-message"), column(page, "reference")
        page.get_by_text("Seed, centre").click()

        with subtests.test("skipped files, and the file's own slice number"):
            expect(page.locator(".colada-skipped")).to_contain_text("broken.h5")
            expect(page.locator(".colada-slice")).to_have_text("3")

        with subtests.test("what is typed is taken or refused"):
            type_into(page, "acceleration", "7.5X")
            expect(truth).to_contain_text("9 of 64 lines")
            expect(page.locator("[name=acceleration][data-unit]")).to_have_value("7.5X")
            type_into(page, "noise", "5%")
            assert json.loads(Image.open(saved(page, "PNG").path()).info["Title"])["noise"] == 0.05
            for text, cause in (("50", "noise 50% is outside"), ("much", "noise 'much' is no number")):
                type_into(page, "noise", text)
                expect(message).to_contain_text(cause)
                expect(column(page, "colada").locator("footer")).to_be_hidden()
            type_into(page, "noise", "0")
            type_into(page, "acceleration", "4")
            assert psnr_of(page) == usual

        with subtests.test("the pixel under the pointer, in every panel, and through a zoom"):
            picture = truth.locator(".colada-picture").first
            side = picture.bounding_box()["width"]
            picture.hover(position={"x": side * 20.5 / 64, "y": side * 40.5 / 64})
            values = [float(text) for text in page.locator(".colada-picture output").all_inner_texts() if text]
            assert len(values) == 5 and abs(values[3] - values[0]) == pytest.approx(values[4], abs=2e-3)
            assert values[0] == pytest.approx(full.reference()[3, 40, 20], rel=0.01)
            page.mouse.wheel(0, -300)
            page.mouse.wheel(0, -300)
            expect(column(page, "colada").locator("canvas").first).to_have_css("scale", "2")
            picture.hover(position={"x": side * 20.5 / 64 + 1, "y": side * 40.5 / 64})
            expect(picture.locator("output")).to_have_text(f"{values[0]:g}")

        with subtests.test("a drag pans or windows, and the saved figure follows"):
            box = picture.bounding_box()
            for button in ("left", "right"):
                page.mouse.move(box["x"] + side / 2, box["y"] + side / 2)
                page.mouse.down(button=button)
                page.mouse.move(box["x"] + side / 4, box["y"] + side / 2, steps=3)
                page.mouse.up(button=button)
            look = json.loads(Image.open(saved(page, "PNG").path()).info["Title"])
            assert np.allclose([look[key] for key in ("zoom", "across", "window")], [2, 0.57, 0.636], atol=0.02)
            picture.dblclick()

        with subtests.test("a click places a lesion"):
            page.get_by_label("Lesion probe").check()
            picture.click(position={"x": side * 24.5 / 64, "y": side * 40.5 / 64})
            kept = colada.probe(
                colada.load(tmp_path / "full.h5").undersample(4), colada.Lesion(40, 24), "colada", 3
            ).kept
            expect(column(page, "colada")).to_contain_text(f"keeps {kept['colada']:.0%} of the lesion")

        with subtests.test("a scan with no reference"):
            page.locator("[name=scan]").select_option(label="<img src=x>.h5")
            expect(column(page, "colada")).to_contain_text(re.compile(r"expects \d"))
            expect(page.locator("[name=acceleration][data-unit]")).to_have_value("8X")
            expect(page.locator("[name=mask]")).to_have_value("acquired")
            expect(truth.locator("canvas")).to_be_hidden()
            expect(page.locator(".colada-scale")).to_contain_text("Bound")
            screenshot(page, "acquired")
