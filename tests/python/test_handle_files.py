"""pandas, `torch.save` and torchvision's grids through handles: the same files, and the wall."""

import json
from pathlib import Path

import pandas
import pytest
import torch
import torchvision

from callbox._handles.rules import PastLimit
from callbox_plugin._handles import Refusal, invoke
from lending import Lending, disconnect

ROWS = [{"epoch": 0, "loss": 0.5, "note": "a,b"}, {"epoch": 1, "loss": 0.25, "note": "c"}]
WRITINGS = [
    "pd.DataFrame(ROWS).to_csv('out', index=False)",
    "for _ in 'ab': pd.DataFrame(ROWS[0], index=[3]).to_csv('out', mode='a', header=False)",
    """
table = pd.DataFrame(columns=["epoch", "loss"])
for row in ROWS:
    table.loc[len(table)] = [row["epoch"], row["loss"]]
table["best"] = table["loss"].min()
both = pd.concat([table, pd.DataFrame(ROWS)], ignore_index=True).sort_values("loss").round(1)
Path("out").write_text(f"{both}{list(both)}{both.iloc[-1]['loss']}{both.to_string(index=False)}")
""",
    "utils.save_image(utils.make_grid(torch.eye(4).repeat(3, 1, 1, 1), nrow=2), 'out', 'png')",
]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    disconnect()


def names(lending):
    libraries = {"pd": "pandas", "torch": "torch", "utils": "torchvision.utils"}
    return {name: lending.library(path) for name, path in libraries.items()}


@pytest.mark.parametrize("code", WRITINGS)
def test_the_file_is_the_librarys_own(code):
    written = []
    real = {"pd": pandas, "torch": torch, "utils": torchvision.utils}
    for libraries in (real, names(Lending({}, "compute"))):
        exec(code, {"ROWS": ROWS, "Path": Path, **libraries})
        written.append(Path("out").read_bytes())
        Path("out").unlink()
    assert written[0] == written[1]


def test_a_table_in_an_attribute_is_saved_by_value():
    table = names(Lending({}, "compute"))["pd"].DataFrame(ROWS)
    revive, saved = table.__reduce__()
    assert revive(*saved).to_csv() == pandas.DataFrame(ROWS).to_csv()


def test_weights_are_saved_only_with_their_grant():
    model = torch.nn.Linear(2, 1)
    code = "torch.save({'epoch': 1, 'weights': model.state_dict()}, 'out')"
    lending = Lending({"model": model}, "compute data")
    exec(code, {"model": lending.objects.model, **names(lending)})
    assert torch.equal(torch.load("out")["weights"]["weight"], model.weight)
    lending = Lending({"model": model}, "compute")
    with pytest.raises(PermissionError, match="`data`"):
        lending.library("torch.save")(lending.objects.model.weight, "other")


def test_a_view_is_saved_without_the_rest_of_its_storage():
    lending = Lending({"part": torch.arange(10.0)[2:4]}, "compute")
    lending.library("torch.save")([lending.objects.part], "out")
    (saved,) = torch.load("out")
    assert saved.tolist() == [2, 3] and saved.untyped_storage().nbytes() == saved.nbytes


def test_a_tokenizers_files_are_withheld_if_they_hold_a_secret():
    def save_pretrained(folder):
        config = {"eos_token": "<end>", "storage_options": {"password": "hunter2"}}
        Path(folder, "tokenizer_config.json").write_text(json.dumps(config))

    members = {"__module__": "transformers", "save_pretrained": staticmethod(save_pretrained)}
    lending = Lending({"tokenizer": type("PreTrainedTokenizerBase", (), members)()}, "compute")
    with pytest.raises(Refusal, match="`storage_options` is a secret"):
        invoke(lending.objects.tokenizer, "files")


def test_a_table_never_shares_a_weights_memory():
    model = torch.nn.Linear(1, 2)
    lending = Lending({"model": model}, "compute data")
    column = lending.library("pandas.Series")(lending.objects.model.bias.detach())
    column[0] = 7.0
    assert column[0] == 7 and model.bias[0] != 7


@pytest.mark.parametrize(
    "code",
    [
        "pd.read_csv('a')",
        "pd.DataFrame(ROWS).to_pickle('a')",
        "pd.DataFrame(ROWS).agg('to_pickle', 0, 'a')",
        "invoke(pd.DataFrame(ROWS), 'to_csv', 'a')",
        "invoke(pd.DataFrame(ROWS), 'to_csv', path_or_buf='a')",
        "pd.DataFrame(ROWS).to_csv(float_format='%999999999f')",
        "pd.DataFrame({'a': 'x' * 10**6}, index=list(range(10**4)))",
        "pd.DataFrame(index=list(range(10**4)), columns=list(range(10**4)))",
        "pd.DataFrame([{n: 1} for n in range(10**4)])",
        "pd.Series([1]).to_numpy('U100000000')",
        "objects.table['loss'] = 0",
        "objects.table.loc[5] = 0",
        "torch.save(objects.model, 'a')",
        "torch.save(objects.rows, 'a')",
        "utils.make_grid(torch.ones(2, 1, 2, 2), padding=10**5)",
    ],
)
def test_the_wall(code):
    table, rows = pandas.DataFrame(ROWS), torch.utils.data.TensorDataset(torch.ones(1))
    roots = {"table": table, "model": torch.nn.Linear(1, 1), "rows": rows}
    lending = Lending(roots, "compute data samples")
    with pytest.raises((Refusal, PastLimit)):
        exec(code, {"ROWS": ROWS, "objects": lending.objects, "invoke": invoke, **names(lending)})
    assert not list(Path().iterdir()) and table.equals(pandas.DataFrame(ROWS))
