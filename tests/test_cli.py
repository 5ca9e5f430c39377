"""The commands, called in this process."""

import csv
import io
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import optax
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Lasso

import jaxreg
from jaxreg._cli import inputs
from jaxreg._cli.arguments import make_parser
from jaxreg._cli.commands import main
from jaxreg._cli.messages import worded
from jaxreg._cli.output import write_csv
from jaxreg._cli.settings import model_settings
from jaxreg._data.files import typed

HOUSES = Path(__file__).parents[1] / "examples/houses.csv"
FIXTURES = Path(__file__).parent / "fixtures"
FRAME = pd.read_csv(HOUSES)
OLS = sm.OLS(FRAME["price"], sm.add_constant(FRAME.drop(columns="price")))


@pytest.fixture
def run(capsys, monkeypatch, tmp_path):
    """Runs a command in an empty folder, and gives its status, output and messages."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, typed=""):
        monkeypatch.setattr("sys.stdin", io.StringIO(typed))
        return main([str(argument) for argument in arguments]), *capsys.readouterr()

    return run


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("cli") / "houses.jaxreg"
    jaxreg.save(jaxreg.fit(FRAME, "price"), path)
    return path


def succeeded(result):
    status, out, err = result
    assert (status, err) == (0, "")
    return out


def table(result):
    return pd.read_csv(io.StringIO(succeeded(result)))


def test_the_house_price_is_asked_for_and_printed(run, shared):
    typed = "2\n1\none\n\ninf\n1\n80\n4\n2010\n2,1,1,80,4,2010\n3\n"
    status, out, err = run("fit", shared / "data/real/上海二手房价.csv", "--ask", typed=typed)
    assert status == 0
    assert out.count("predicted 房价（元/平米）: 61,883.58\n") == 2
    assert "0.08400729" in out
    assert "卫 must be a number, such as 1250.5, not 'one'." in err
    assert err.count("卫: ") == 4
    assert err.endswith("ended after 1 of 6 values\n")


def test_the_report_names_the_index_the_target_and_the_rows_dropped(run):
    gappy = FRAME.astype({"area": object})
    gappy.loc[[3, 8], "area"] = "?"
    gappy.rename_axis("id").to_csv("gappy.csv", sep=";")
    out = succeeded(run("fit", "gappy.csv", "--missing", "drop"))
    assert "target  price (the first column" in out
    assert "index   'id'" in out
    assert "198 used, 2 dropped" in out
    assert "gap to the optimum" in out

    report = json.loads(succeeded(run("fit", "gappy.csv", "--missing", "drop", "--json")))
    expected = sm.OLS(*(np.delete(a, [3, 8], axis=0) for a in (OLS.endog, OLS.exog))).fit()
    assert list(report["coef"]) == list(FRAME)[1:]
    np.testing.assert_allclose([report["intercept"], *report["coef"].values()], expected.params)
    assert report["score"]["r2"] == pytest.approx(expected.rsquared)
    assert (report["index"], report["rows_dropped"]) == (["id"], 2)

    status, _, err = run("fit", "gappy.csv")
    assert status == 1
    assert all(part in err for part in ("'area'", "data row 4", "--missing drop"))


def test_columns_take_their_roles_from_flags(run):
    FRAME.assign(note="x").rename(columns={"floor": "a,b"}).rename_axis("id").to_csv("more.csv")
    flags = ["-t", "area", "--features", "id,bedrooms", "a,b", "note", "price", "--exclude", "note"]
    flags += ["--features", "bathrooms", "year_built", "--json"]
    report = json.loads(succeeded(run("fit", "more.csv", *flags)))
    assert list(report["coef"]) == ["id", "bedrooms", "a,b", "price", "bathrooms", "year_built"]
    assert (report["target"], report["index"]) == ("area", [])


def test_a_large_file_is_streamed_to_the_same_fit(run, monkeypatch):
    monkeypatch.setattr(inputs, "LARGE_BYTES", 1000)
    report = json.loads(succeeded(run("fit", HOUSES, "--json")))
    assert (report["streamed"], report["n_rows"], report["rows_dropped"]) == (True, 200, 0)
    np.testing.assert_allclose(list(report["coef"].values()), OLS.fit().params[1:], rtol=1e-9)


def test_a_partitioned_folder_is_summarized_and_never_written_over(run, saved):
    for floor, rows in FRAME.groupby("floor"):
        Path(f"parts/floor={floor}").mkdir(parents=True)
        rows.drop(columns="floor").to_parquet(f"parts/floor={floor}/rows.parquet", index=False)
    report = json.loads(succeeded(run("summarize", saved, "parts", "--json")))
    np.testing.assert_allclose([row["stderr"] for row in report["table"]], OLS.fit().bse, rtol=1e-8)
    assert "is an input" in run("fit", "parts", "--save", "parts/floor=1/rows.parquet")[2]


def test_cross_validation_saves_the_simpler_model_on_request(run):
    flags = "--cv 4 --seed 0 --alphas 8 --one-se --save lasso --json --plot cv.png"
    report = json.loads(succeeded(run("fit", HOUSES, *flags.split())))
    search, model = report["cross_validation"], jaxreg.load("lasso")
    assert model.penalty.alpha == search["alpha_1se"] > search["best_alpha"]
    X = FRAME.drop(columns="price")
    expected = Lasso(search["alpha_1se"], tol=1e-12).fit(X / X.std(ddof=0), FRAME["price"]).coef_
    np.testing.assert_allclose(model.coef, expected / X.std(ddof=0), rtol=1e-6)
    assert Path("cv.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--loss huber --delta 2", {"loss": jaxreg.Huber(2.0)}),
        ("--quantile 0.9", {"loss": jaxreg.Quantile(0.9)}),
        ("--loss tweedie --power 1.5", {"loss": jaxreg.Tweedie(1.5)}),
        ("--loss multinomial", {"loss": jaxreg.Multinomial()}),
        ("--scaling none --no-intercept", {"scaling": None, "intercept": False}),
        ("--lower 0", {"penalty": jaxreg.Ridge(0.0, lower=0.0)}),
        ("--l1-ratio 0 --alpha 1", {"penalty": jaxreg.ElasticNet(1.0, 0.0)}),
        ("--penalty lasso --alpha 2 --factors 0 1", {"penalty": jaxreg.Lasso(2, factors=[0, 1])}),
        ("--cv 5 --alphas 7", {"penalty": jaxreg.Lasso(), "folds": 5, "alphas": 7}),
        ("--cv 5 --alphas .5", {"penalty": jaxreg.Lasso(), "folds": 5, "alphas": [0.5]}),
        ("--solver lbfgs --max-steps 9", {"solver": jaxreg.LBFGS(max_steps=9)}),
        (
            "--rate .1 --optimizer adam --batch-size 8 --epochs 2 --start uniform --seed 0",
            {
                "solver": jaxreg.GradientDescent(0.1, optax.adam, 8, None, 2, init="uniform"),
                "key": 0,
            },
        ),
    ],
)
def test_flags_become_settings(flags, expected):
    assert model_settings(make_parser().parse_args(["fit", "f", *flags.split()]), None) == expected


def test_predictions_are_written_with_every_digit_in_chunks(run, saved, monkeypatch):
    monkeypatch.setattr(typed, "CHUNK_BYTES", 4000)
    FRAME.iloc[:, ::-1].drop(columns="price").assign(id=range(200)).to_parquet("new.parquet")
    written = table(run("predict", saved, "new.parquet", "--keep", "id"))
    assert list(written) == ["id", "prediction"]
    assert written["id"].tolist() == list(range(200))
    np.testing.assert_allclose(written["prediction"], OLS.fit().fittedvalues, rtol=1e-12)


def test_intervals_and_summaries_agree_with_statsmodels(run, saved):
    assert succeeded(run("predict", saved, HOUSES, "--intervals", "--level", 0.9, "-o", "o")) == ""
    expected = OLS.fit().get_prediction().summary_frame(alpha=0.1)
    np.testing.assert_allclose(pd.read_csv("o"), expected, rtol=1e-8)
    report = json.loads(succeeded(run("summarize", saved, HOUSES, "--json")))
    np.testing.assert_allclose([row["stderr"] for row in report["table"]], OLS.fit().bse, rtol=1e-8)
    assert "193 residual df" in succeeded(run("summarize", saved, HOUSES))


def test_a_classifier_writes_labels_and_probabilities(run, saved):
    model = replace(jaxreg.load(saved), loss=jaxreg.Logistic(), classes=("low", "=high"))
    level = (model.at_center - FRAME["price"].mean()) / 1e4
    jaxreg.save(replace(model, coef=model.coef / 1e4, at_center=level), "classifier")
    linear = (OLS.fit().fittedvalues - FRAME["price"].mean()) / 1e4
    both = table(run("predict", "classifier", HOUSES))
    np.testing.assert_allclose(both["probability[=high]"], 1 / (1 + np.exp(-linear)))
    assert both["prediction"].tolist() == np.where(linear > 0, "'=high", "low").tolist()
    assert list(table(run("predict", "classifier", HOUSES, "--labels"))) == ["prediction"]


def test_one_row_with_markers_and_a_prompt_predict_as_the_frame_does(run):
    model = FIXTURES / "v1-frame.jaxreg"
    Path("one.csv").write_text("town,area,built\nNA,N/A,NA\n")
    gaps = dict.fromkeys(["town", "area", "built"])
    expected = jaxreg.predict(jaxreg.load(model), gaps).item()
    assert table(run("predict", model, "one.csv"))["prediction"].item() == pytest.approx(expected)
    status, out, err = run("predict", model, typed="Hof\n?\nNA\n31.1.\n\n")
    assert (status, out) == (0, f"predicted rent: {expected:.6g}\n")
    assert "town must be one of 'Bonn', '上海', not 'Hof'." in err
    assert "built must be a date" in err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("", "required: COMMAND"),
        ("fit houses.csv --steps many", "invalid int value: 'many'"),
        ("fit absent.csv", "no file to read at 'absent.csv'"),
        ("fit houses.csv --target Price", "Did you mean 'price'?"),
        ("fit houses.csv --encoding nonsense", "houses.csv"),
        ("fit houses.csv --sheet 1", "--sheet does not apply"),
        ("fit houses.csv --batch-size 8", "such as --seed 0"),
        ("fit houses.csv --batch-size 0", "--batch-size must be"),
        ("fit houses.csv --cv 5", "--seed"),
        ("fit houses.csv --patience 3", "pass --validation FILE"),
        ("fit houses.csv --solver exact --rate 1", "--rate belongs to --solver descent"),
        ("fit houses.csv --solver exact --tol 1", "--tol does not apply"),
        ("fit houses.csv --solver exact --loss poisson", "use --solver newton"),
        ("fit houses.csv --loss huber", "needs --delta"),
        ("fit houses.csv --loss gamma --delta 1", "belongs to --loss huber"),
        ("fit houses.csv --alpha 1", "needs --penalty"),
        ("fit houses.csv --penalty lasso", "needs its strength"),
        ("fit houses.csv --optimizer chain", "must be one of"),
        ("fit houses.csv --resume model", "nothing to resume"),
        ("fit houses.csv --json --ask", "does not go with"),
        ("fit houses.csv --plot fit.csv", "ends in .png"),
        ("fit houses.csv --save ./houses.csv", "is an input"),
        ("fit houses.csv --save link.png", "is an input"),
        ("fit houses.csv --save a.png --plot a.png", "two results"),
        ("fit houses.csv --save absent/model", "does not exist"),
        ("fit words.csv", "It is the first column, 'a\\u202e'"),
        ("predict houses.csv model", "not a jaxreg file"),
        ("predict model words.csv -o out.csv", "no column 'bedrooms'"),
        ("predict model houses.csv -o model", "is an input"),
        ("predict model houses.csv --labels", "needs a model fitted with --loss logistic"),
        ("predict model houses.csv --level 0.9", "needs --intervals"),
        ("predict model --keep area", "needs a FILE"),
        ("summarize model houses.csv --plot link.png", "is an input"),
    ],
)
def test_a_mistake_is_one_line_and_writes_nothing(run, saved, command, message):
    files = {"houses.csv": HOUSES.read_bytes(), "model": saved.read_bytes()}
    files["words.csv"] = "a\u202e,b\nx,1\ny,2\nx,4\n".encode()
    for name, content in files.items():
        Path(name).write_bytes(content)
    Path("link.png").symlink_to("houses.csv")
    status, out, err = run(*command.split())
    assert status in (1, 2)
    assert out == ""
    assert err.startswith("jaxreg: error: ")
    assert err[:-1].isprintable()
    assert message in err
    assert {p.name: p.read_bytes() for p in Path().iterdir() if not p.is_symlink()} == files


def test_names_cannot_act_on_the_terminal(run):
    FRAME.rename(columns={"area": "a\x1b[2J", "price": "p\u202e"}).to_csv("odd.csv", index=False)
    status, out, err = run("fit", "odd.csv", "--ask", typed="2,1,1,80,4,2010\n2\n1\n1\n")
    assert status == 0
    assert (out + err).replace("\n", "").isprintable()
    assert r"a\x1b[2J" in out
    assert r"a\x1b[2J" in err


def test_a_warning_is_one_line(run):
    Path("total.csv").write_text(f"{FRAME.assign(who='a').to_csv(index=False)}{'9,' * 7}Total\n")
    status, _, err = run("fit", "total.csv", "--exclude", "who")
    assert status == 0
    assert err == "jaxreg: warning: The last row, 'Total', is left out as a row of totals.\n"


def test_levels_that_differ_only_in_spelling_get_a_warning(run):
    FRAME.assign(town=["Bonn", "Kiel", "bonn.", "Kiel"] * 50).to_csv("towns.csv", index=False)
    status, _, err = run("fit", "towns.csv", "--features", "town", "area")
    assert status == 0
    assert "warning: Column 'town' has both 'Bonn' and 'bonn.'" in err


def test_the_plot_of_a_descent_has_its_path_and_the_saved_model_does_not(run):
    flags = "--rate 0.05 --batch-size 8 --steps 50 --seed 0 --plot fit.svg --save model"
    succeeded(run("fit", HOUSES, *flags.split()))
    assert "Path of descent" in Path("fit.svg").read_text()
    assert jaxreg.load("model").info.path is None


def test_ctrl_c_ends_cleanly(run, monkeypatch):
    def interrupt(*args, **options):
        raise KeyboardInterrupt

    monkeypatch.setattr(jaxreg, "fit", interrupt)
    assert run("fit", HOUSES) == (130, "", "jaxreg: interrupted\n")


@given(st.lists(st.text("=+-@\t\r\n ,;\"'1a面"), min_size=1, max_size=4))
def test_text_stays_text_in_csv(texts):
    file = io.BytesIO()
    write_csv([pd.DataFrame({f"{texts[0]}.": texts, "x": -1.5})], file)
    rows = list(csv.reader(io.StringIO(file.getvalue().decode(), newline="")))
    assert [row[1] for row in rows] == ["x", *["-1.5"] * len(texts)]
    for (cell, _), text in zip(rows, [f"{texts[0]}.", *texts], strict=True):
        assert cell in (text, f"'{text}")
        assert not cell.strip().startswith(tuple("=+-@")) or set(cell.strip()[1:]) <= set("1,")


@given(st.text() | st.sampled_from(["missing='drop'", "row 3", 'it\'s "key=0"', "Newton()"]))
def test_names_in_messages_are_not_respelt(name):
    error = jaxreg.InputError("Column {column!r}: use `Exact()`.", column=name)
    assert worded(error) == f"Column {name!r}: use --solver exact."


@pytest.mark.parametrize("files", [["b.csv"], ["a.csv", "b.csv"]])
def test_a_date_is_not_the_default_target(run, files):
    Path("a.csv").write_text("day,sales\n")
    Path("b.csv").write_text("day,sales\n2024-01-01,3\n2024-01-02,5\n2024-01-03,4\n")
    status, out, err = run("fit", *files)
    assert status
    assert not out
    assert "'day', holds dates. Name the target with --target" in err


@pytest.mark.parametrize("flag", ["--stream", "--no-stream"])
def test_declared_codes_stay_distinct_in_every_command(run, flag):
    Path("a.csv").write_text("y,icd\n1,250.1\n5,250.10\n2,250.1\n6,250.10\n3,401.9\n4,401.9\n")
    succeeded(run("fit", "a.csv", "--categorical", "icd", "--save", "model", flag))
    rows = json.loads(succeeded(run("summarize", "model", "a.csv", "--json", flag)))["table"]
    assert [row["term"] for row in rows] == ["intercept", "icd[250.10]", "icd[401.9]"]
    assert [row["stderr"] for row in rows] == pytest.approx([0.5, 0.5**0.5, 0.5**0.5])
    for code, mean in {"250.1": 1.5, "250.10": 5.5}.items():
        Path("new.csv").write_text(f"icd\n{code}\n")
        assert table(run("predict", "model", "new.csv"))["prediction"].item() == pytest.approx(mean)


def test_kept_columns_are_copied_as_they_are_written(run, saved):
    kept = {"acct": ["89490200001234567891", "89490200001234567892"], "zip": ["007", "250.10"]}
    FRAME[:2].assign(**kept, n=[7, 8]).to_csv("new.csv", index=False)
    out = succeeded(run("predict", saved, "new.csv", "--keep", "acct,zip,n", "--text", "zip"))
    found = pd.read_csv(io.StringIO(out), dtype=str).drop(columns="prediction")
    assert found.to_dict("list") == kept | {"n": ["7", "8"]}


@pytest.mark.parametrize(("missing", "gap"), [("impute", 6), ("raise", np.nan)])
@pytest.mark.parametrize("text", ["a,b\n1,1\n,\n2,0\n", "a\n1\n\n2\n"])
def test_a_row_of_empty_cells_gets_its_line(run, text, missing, gap):
    train = pd.DataFrame({"a": [1, 2, 6], "y": [2, 4, 12]})
    jaxreg.save(jaxreg.fit(train, "y", missing=missing), "model")
    Path("new.csv").write_text(text)
    out = succeeded(run("predict", "model", "new.csv"))
    found = pd.read_csv(io.StringIO(out), skip_blank_lines=False)
    np.testing.assert_allclose(found["prediction"], [2, gap, 4])


def test_a_resumed_fit_can_drop_its_penalty(run):
    descent = "--rate", 0.3, "--steps", 300
    run("fit", HOUSES, *descent, "--penalty", "ridge", "--alpha", 1, "--save", "ridge")
    _, out, _ = run("fit", HOUSES, "--resume", "ridge", "--penalty", "none", "--json")
    assert json.loads(out)["penalty"] is None


def test_a_model_with_only_an_intercept_predicts_the_mean(run):
    run("fit", HOUSES, "--formula", "price ~ 1", "--save", "mean")
    predicted = pd.read_csv(io.StringIO(run("predict", "mean", HOUSES)[1]))["prediction"]
    np.testing.assert_allclose(predicted, np.full(len(FRAME), FRAME["price"].mean()))
    assert run("summarize", "mean", HOUSES, "--plot", "mean.png")[0] == 0


def test_an_absorbed_column_is_not_the_default_target(run):
    FRAME.assign(street=np.arange(len(FRAME)) % 9).iloc[:, [-1, 0, 1]].to_csv("a.csv", index=False)
    assert json.loads(run("fit", "a.csv", "--absorb", "street", "--json")[1])["target"] == "price"


def test_an_absorbed_fit_is_scored_without_the_rows_that_it_left_out(run):
    street = np.maximum(np.arange(len(FRAME)) % 9, 200 - np.arange(len(FRAME)) * 9)
    houses = FRAME.assign(
        street=street, w=1 + street % 2, area=FRAME["area"].mask(FRAME.index == 40)
    )
    houses.to_csv("a.csv", index=False)
    flags = "--formula", "price ~ area | street", "--weights", "w", "--missing", "drop", "--json"
    used = houses[houses.groupby("street")["area"].transform("count") > 1].dropna()
    peer = sm.WLS.from_formula("price ~ area + C(street)", used, weights=used["w"]).fit()
    report = json.loads(run("fit", "a.csv", *flags)[1])
    assert report["absorbed"]["singletons"] > 20
    np.testing.assert_allclose(report["score"]["r2"], peer.rsquared)


def test_effects_are_averaged_over_counted_rows(run):
    counts = pd.DataFrame({"y": [0, 1] * 3, "x": [0, 0, 1, 1, 3, 3], "n": [9, 1, 4, 3, 1, 20]})
    counts.to_csv("a.csv", index=False)
    run("fit", "a.csv", "--loss", "logistic", "--weights", "n", "--save", "m")
    out = run("summarize", "m", "a.csv", "--weights-are", "count", "--effects", "--json")[1]
    rows = counts.loc[counts.index.repeat(counts["n"])]
    expected = sm.Logit(rows["y"], sm.add_constant(rows["x"])).fit(disp=0).get_margeff()
    assert json.loads(out)["effects"][0]["effect"] == pytest.approx(expected.margeff[0])


def test_a_stata_file_is_parsed_once(run, monkeypatch):
    FRAME.to_stata("houses.dta", write_index=False)
    calls, read = [], pd.read_stata
    monkeypatch.setattr(pd, "read_stata", lambda file: calls.append(file) or read(file))
    assert run("fit", "houses.dta", "--save", "m.jaxreg")[0] == 0
    np.testing.assert_allclose(jaxreg.load("m.jaxreg").coef, OLS.fit().params[1:], rtol=1e-9)
    assert len(calls) == 1
