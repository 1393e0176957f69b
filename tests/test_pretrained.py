"""Pretrained encoders, on tiny models that the tests make and on the two smallest that users are pointed to."""

import importlib.util
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mvml_jax.cli.main import main
from mvml_jax.data.dataset import Dataset
from mvml_jax.data.raw import RawView
from mvml_jax.encoders import Encoding
from mvml_jax.encoders.pretrained import Pretrained
from mvml_jax.errors import InputError

LIBRARIES = ["torch", "transformers", "sentence_transformers", "PIL"]
needs_extra = pytest.mark.skipif(not all(map(importlib.util.find_spec, LIBRARIES)), reason="needs the extra pretrained")
PIXELS = np.random.default_rng(0).integers(0, 256, (112, 140, 3), np.uint8)
TINY = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MVML_EMBEDDINGS_DIR", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    import torch
    import transformers as library

    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("models")
    small = TINY | {"image_size": 32, "patch_size": 16}
    networks = {
        "dinov2": library.Dinov2Model(library.Dinov2Config(**TINY)),
        "vit": library.ViTModel(library.ViTConfig(**small)),
        "resnet": library.ResNetModel(library.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1])),
        "clip": library.CLIPModel(library.CLIPConfig(text_config=TINY, vision_config=small, projection_dim=6)),
        "bert": library.BertModel(library.BertConfig(vocab_size=8, **TINY)),
    }
    for name, network in networks.items():
        network.save_pretrained(folder / name)
        processor = {"image_processor_type": "ViTImageProcessor", "size": {"height": 32, "width": 32}}
        if name != "bert":
            (folder / name / "preprocessor_config.json").write_text(json.dumps(processor))
    vocabulary = {word: at for at, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "b", "c"])}
    library.BertTokenizer(vocabulary).save_pretrained(folder / "bert")
    return folder


def embedded(cells, kind, model):
    return Pretrained.named(str(model), kind).apply(RawView.of(cells, kind, str(model), "column"))


def saved(path, pixels, **options):
    from PIL import Image

    (Image.fromarray(pixels) if isinstance(pixels, np.ndarray) else pixels).save(path, **options)
    return path


def forbid_loading(monkeypatch):
    monkeypatch.setattr("mvml_jax.encoders.torch_models.load", lambda *_: pytest.fail("A model was loaded"))


def test_without_the_extra_the_error_gives_the_command(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"pip install 'mvml_jax\[pretrained\]'"):
        Pretrained.named("some/model", "text")


@needs_extra
def test_minilm_gives_its_librarys_embeddings_and_is_stored_by_commit():
    from sentence_transformers import SentenceTransformer

    name, texts = "sentence-transformers/all-MiniLM-L6-v2", ["A cat sat.", None, "word " * 2000, "A cat sat."]
    found = embedded(texts, "text", name)
    assert_allclose(found[[0, 2, 3]], SentenceTransformer(name).encode([texts[at] for at in (0, 2, 3)]), atol=1e-4)
    assert not found[1].any()
    [record], arrays = Encoding({0: (Pretrained.named(name, "text"),)}).stored()
    assert record["values"]["model"] == name and len(bytes.fromhex(record["values"]["revision"])) == 20 and not arrays


@needs_extra
def test_the_default_for_images_is_dinov2s_class_token_and_mean_patch(tmp_path):
    import torch
    from transformers import AutoModel

    pixels = np.tile(PIXELS, (2, 2, 1))[:196, :252]  # Whole patches at the model's area, so nothing is resized.
    view = RawView.of([saved(tmp_path / "a.png", pixels)], "image")
    scaled = (pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    with torch.no_grad():
        states = AutoModel.from_pretrained(view.encoder)(torch.tensor(scaled).float().permute(2, 0, 1)[None])[0][0]
    expected = torch.cat([states[0], states[1:].mean(dim=0)])
    assert_allclose(Pretrained.named(view.encoder, "image").apply(view)[0], expected, atol=2e-2)


@needs_extra
@pytest.mark.parametrize(("name", "width"), [("dinov2", 16), ("vit", 16), ("resnet", 8), ("clip", 6)])
def test_an_images_embedding_does_not_depend_on_the_others(tmp_path, monkeypatch, models, name, width):
    shapes = [PIXELS, PIXELS[:3, :1], PIXELS[::-1], np.tile(PIXELS[:2], (1, 30, 1)), np.tile(PIXELS, (5, 5, 1))]
    files = [saved(tmp_path / f"{at}.png", pixels) for at, pixels in enumerate(shapes)]
    together = embedded(files, "image", models / name)
    assert together.shape == (5, width) and len(np.unique(together, axis=0)) == 5
    monkeypatch.setenv("MVML_EMBEDDINGS_DIR", str(tmp_path / "another"))
    assert_array_equal(embedded([None], "image", models / name), np.zeros((1, width)))
    assert_allclose(np.vstack([embedded([file], "image", models / name) for file in files]), together, atol=1e-4)


@needs_extra
def test_images_are_read_as_people_see_them(tmp_path):
    from PIL import Image

    from mvml_jax.encoders import images

    grey, turned = PIXELS[..., 0], Image.Exif()
    turned[0x0112] = 6
    clear = np.dstack([PIXELS, np.where(grey > 127, 255, 0).astype(np.uint8)])
    palette = Image.fromarray((grey > 127).astype(np.uint8)).convert("P")
    palette.putpalette([0, 0, 0, 255, 0, 0])
    cases = [
        (saved(tmp_path / "grey.png", grey), np.dstack([grey] * 3)),
        (saved(tmp_path / "deep.png", grey.astype(np.uint16) * 257), np.dstack([grey] * 3)),
        (saved(tmp_path / "float.tiff", grey.astype(np.float32) / 255), np.dstack([grey] * 3)),
        (saved(tmp_path / "clear.png", clear), np.where(clear[..., 3:], PIXELS, 255)),
        (saved(tmp_path / "clear.gif", palette, transparency=0), np.where(clear[..., 3:], [255, 0, 0], 255)),
        (saved(tmp_path / "turned.png", np.rot90(PIXELS), exif=turned), PIXELS),
        (saved(tmp_path / "ink.tiff", Image.fromarray(PIXELS).convert("CMYK")), PIXELS),
    ]
    view = RawView.of([path for path, _ in cases], "image")
    for row, (_, expected) in enumerate(cases):
        assert_array_equal(images.read(view, row, 448), expected)
        assert images.checked_size(view, row) == (140, 112)


@needs_extra
@pytest.mark.parametrize("fault", ["absent", "folder", "text", "cut.jpg", "cut.png", "large.png"])
def test_a_bad_image_names_its_row_before_any_model_is_loaded(tmp_path, monkeypatch, models, fault):
    forbid_loading(monkeypatch)
    monkeypatch.setattr("mvml_jax.encoders.images.MOST_PIXELS", PIXELS.size // 3)
    bad = tmp_path / fault
    if fault == "folder":
        bad.mkdir()
    elif fault == "text":
        bad.write_text("<html>Not found</html>")
    elif fault == "large.png":
        saved(bad, np.tile(PIXELS, (2, 1, 1)))
    elif fault != "absent":
        bad.write_bytes(saved(bad, PIXELS).read_bytes()[:-2000])
    photos = RawView.of([saved(tmp_path / "good.png", PIXELS), None, bad], "image", column="photo")
    steps = [Pretrained.named(str(models / name), kind) for name, kind in [("bert", "text"), ("vit", "image")]]
    with pytest.raises(InputError, match=f"row 3 of 'photo'.*{fault}"):
        Encoding({0: (steps[0],), 1: (steps[1],)}).apply(Dataset.from_arrays([RawView.of("abc"), photos]))


@needs_extra
def test_embeddings_are_cached_by_content_and_model(tmp_path, monkeypatch, models):
    first = embedded([saved(tmp_path / "a.png", PIXELS)], "image", models / "vit")
    shutil.copy(tmp_path / "a.png", tmp_path / "copy.png")
    assert not np.array_equal(embedded([tmp_path / "a.png"], "image", models / "dinov2"), first)
    assert not np.array_equal(embedded([saved(tmp_path / "a.png", 255 - PIXELS)], "image", models / "vit"), first)
    forbid_loading(monkeypatch)
    assert_array_equal(embedded([tmp_path / "copy.png", " "], "image", models / "vit"), [first[0], 0 * first[0]])


@needs_extra
def test_a_damaged_cache_stops_nothing(tmp_path, models, capsys):
    first = embedded(["a b", "c"], "text", models / "bert")
    next((tmp_path / "cache").iterdir()).write_bytes(b"damaged" * 1000)
    assert_array_equal(embedded(["a b", "c"], "text", models / "bert"), first)
    assert "not cached" in capsys.readouterr().err


@needs_extra
def test_a_folder_may_move_but_not_change(tmp_path, models):
    step = Pretrained.named(str(shutil.copytree(models / "bert", tmp_path / "old")), "text")
    (tmp_path / "old").rename(tmp_path / "new")
    (shutil.copytree(tmp_path / "new", tmp_path / "old") / "config.json").write_text("{}")
    with pytest.raises(InputError, match="gone or has changed"):
        step.apply(RawView.of(["a b"]))
    assert step.apply(RawView.of(["a b"], encoder=str(tmp_path / "new"))).shape == (1, 8)


@needs_extra
def test_predict_is_told_where_an_encoder_has_moved(tmp_path, monkeypatch, models):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(models / "bert", "old")
    Path("train.csv").write_text("note,y\n" + "".join(f"{'a b c ' * (row + 1)},{row % 2}\n" for row in range(30)))
    Path("new.csv").write_text("note\nc c a\n")
    assert main(["fit", "--data=train.csv", "--labels=y", "--encoder=note=old", "--method=prior", "--out=model"]) == 0
    Path("old").rename("new")
    predict = ["predict", "--model=model", "--data=new.csv", "--out=scores.csv"]
    assert main(predict) != 0 and main([*predict, "--encoder=note=new"]) == 0


@needs_extra
@pytest.mark.parametrize(
    ("model", "file", "content"),
    [
        ("vit", "config.json", {"model_type": "own", "auto_map": {"AutoConfig": "own.A", "AutoModel": "own.B"}}),
        ("bert", "config.json", {"model_type": "own", "auto_map": {"AutoConfig": "own.A", "AutoModel": "own.B"}}),
        ("bert", "modules.json", [{"idx": 0, "name": "0", "path": "", "type": "own.A"}]),
    ],
)
def test_a_models_own_code_is_never_run(tmp_path, models, model, file, content):
    folder = shutil.copytree(models / model, tmp_path / "model")
    (folder / file).write_text(json.dumps(content))
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    with pytest.raises(InputError, match="code of its own"):
        embedded([saved(tmp_path / "a.png", PIXELS)], "text" if model == "bert" else "image", folder)
    assert not (tmp_path / "ran").exists()


@needs_extra
def test_a_model_of_the_wrong_kind_or_none_is_named(tmp_path, models):
    with pytest.raises(InputError, match="as an encoder of image"):
        embedded([saved(tmp_path / "a.png", PIXELS)], "image", models / "bert")
    with pytest.raises(InputError, match="as an encoder of text"):
        embedded(["a"], "text", models / "vit")
    with pytest.raises(InputError, match="holds no model"):
        embedded(["a"], "text", tmp_path)
    with pytest.raises(InputError, match="is no folder"):
        embedded(["a"], "text", tmp_path / "absent")
