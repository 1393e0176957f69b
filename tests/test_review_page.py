"""The review page, in a real browser. It needs Playwright and a Chromium on the PATH."""

import shutil

import numpy as np
import pandas as pd
import pytest

import mvml_jax
from mvml_jax.cli.main import main

playwright = pytest.importorskip("playwright.sync_api")
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="there is no Chromium on the PATH")

MARKUP = '</script><b>bold</b> <!-- {{ 1 }} &amp; "é"\nline'
LABELS = ['=sum, "x"', "<i>tag</i>"]


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM, args=["--disable-quic"])


def opened(browser, path):
    page, troubles = browser.new_page(), []
    page.on("pageerror", lambda error: troubles.append(error))
    page.on("console", lambda message: troubles.append(message.text))
    page.on("request", lambda request: request.url in path.as_uri() or troubles.append(request.url))
    page.goto(path.as_uri())
    return page, troubles


def test_verdicts_come_from_the_keyboard_survive_a_reload_and_are_saved(browser, tmp_path):
    labels = np.random.default_rng(0).random((30, 2)) < 0.5
    about = {"id": [f"+{at}<u>" for at in range(30)], "<s>text": [f"{at} {MARKUP}" for at in range(30)]}
    pd.DataFrame(about | dict(zip(LABELS, labels.T * 1, strict=True))).to_csv(tmp_path / "t.csv", index=False)
    pd.read_csv(tmp_path / "t.csv").iloc[:, [0, 2, 3]].to_csv(tmp_path / "y.csv", index=False)
    pd.DataFrame(about).to_csv(tmp_path / "t.csv", index=False)
    options = {"labels": str(tmp_path / "y.csv"), "id": "id", "text": "<s>text"}
    flags = [
        "audit",
        f"--data={tmp_path}/t.csv",
        *(f"--{k}={v}" for k, v in options.items()),
        "--method=prior",
        "--batch=6",
    ]
    assert main([*flags, f"--out={tmp_path}/b.html"]) == 0 and main([*flags, f"--out={tmp_path}/b.parquet"]) == 0
    batch = pd.read_parquet(tmp_path / "b.parquet")

    page, troubles = opened(browser, tmp_path / "b.html")
    assert page.locator("dd").all_text_contents() == [f"{row - 1} {MARKUP}" for row in batch["row"]]
    assert page.locator(".label").all_text_contents() == batch["label"].tolist()
    assert page.locator("main :is(b, i, u, s)").count() == 0
    for key in ["y", "0", "?", "n", "ArrowUp", "Backspace"]:
        page.keyboard.press(key)
    page.reload()
    assert page.text_content("#progress") == "3 of 6 answered"
    page.keyboard.press("1")
    page.locator("article").nth(4).get_by_text("False", exact=True).click()
    with page.expect_download() as download:
        page.keyboard.press("s")
    assert download.value.suggested_filename == "b.verdicts.csv" and not troubles
    download.value.save_as(tmp_path / "saved.csv")
    found = mvml_jax.load(tmp_path / "t.csv", reviewed=tmp_path / "saved.csv", **options).verdicts
    said = {(row + 1, LABELS[at]): truth for row, at, truth in zip(found.rows, found.labels, found.truth, strict=True)}
    np.testing.assert_array_equal([said[line.row, line.label] for line in batch[:5].itertuples()], [1, 0, np.nan, 1, 0])
    assert len(said) == 5


def test_images_are_inside_the_page(browser, tmp_path):
    from mvml_jax.estimator.review import page as pages
    from mvml_jax.estimator.review.batch import Batch

    images = pytest.importorskip("PIL.Image")
    paths = [str(tmp_path / f"{at}.png") for at in range(12)]
    for at, path in enumerate(paths):
        images.new("RGB", (1280, 20 * at + 20), (20 * at, 0, 0)).save(path)
    sizes = {"photo": lambda files: np.array([[images.open(file).height] for file in files])}
    model = mvml_jax.Classifier("prior", image=["photo"], encoders=sizes)
    batch = Batch.of(model.fit(pd.DataFrame({"photo": paths}), np.arange(12) % 2)._training, 3)
    (tmp_path / "b.html").write_text(pages.render(batch, "b.csv"), "utf-8")
    for path in tmp_path.glob("*.png"):
        path.unlink()
    page, _ = opened(browser, tmp_path / "b.html")
    shown = page.locator("img").evaluate_all("all => all.map(own => [own.naturalWidth, own.naturalHeight])")
    assert shown == [[640, 10 * row + 10] for row in batch.rows]
