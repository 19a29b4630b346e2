"""What a table's cells become, and that following the data changes no earlier input."""

import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
import torch

import priorloop
from priorloop.data import dataset
from priorloop.data.encoders import Style
from priorloop.data.intake import Intake
from priorloop.data.readers import Options, Request
from priorloop.data.readers.memory import read_memory


def taken(*tables, schema=None, **options):
    """The data set of tables whose labels alternate."""
    intake = Intake(schema, Options(**options), Style())
    for table in tables:
        rows = table.shape[0] if hasattr(table, "shape") else len(table)
        intake.add_training(read_memory(table, np.arange(rows) % 2, intake.request(False)))
    return intake.dataset()


def encoded(schema, table, **options):
    chunk = read_memory(table, None, schema.request(False, Options()))
    return schema.encoder.encode(schema.encoder.read(chunk, Options(**options)))


def random_table(generator, rows):
    """Each call has other scales, categories and gaps."""
    numbers = generator.standard_cauchy((rows, 3)) * 10.0 ** generator.integers(-3, 4, 3) * (generator.random(3) > 0.3)
    table = pd.DataFrame(numbers, columns=list("abc")).assign(
        kind=generator.choice(generator.choice(list("pqrs"), 2), rows)
    )
    return table.mask(generator.random(table.shape) < generator.choice([0, 0.2]))


@pytest.mark.parametrize("seed", range(10))
def test_a_later_file_only_adds_inputs(seed):
    generator = np.random.default_rng(seed)
    tables = [random_table(generator, rows) for rows in generator.integers(1, 60, 4)]
    schema = None
    for learnt, table in enumerate(tables):
        earlier, schema = schema, taken(table, schema=schema, allow=["moved"]).schema
        for old in tables[:learnt]:
            assert torch.equal(encoded(schema, old)[:, : earlier.width], encoded(earlier, old)[:, :-1])
        assert encoded(schema, table).abs().max() < 5


DAYS = pd.Series(pd.date_range("2023-11-03 14:30", periods=40, freq="79h"))


@pytest.mark.parametrize(
    "spelt",
    [
        *(
            DAYS.dt.strftime(form)
            for form in (
                "%Y-%m-%dT%H:%M:%S+09:00",
                "%d/%m/%Y %H:%M",
                "%m/%d/%y %I:%M %p",
                "%d.%m.%Y %H:%M",
                "%a, %d %b %Y %H:%M",
                "%B %d, %Y %H:%M",
                "%Y년 %m월 %d일 %H:%M",
            )
        ),
        (DAYS - pd.Timestamp(0)).dt.total_seconds(),
        (DAYS - pd.Timestamp("1899-12-30")) / pd.Timedelta(days=1),
        DAYS.dt.tz_localize("Asia/Seoul"),
    ],
    ids=lambda column: str(column[0]),
)
def test_dates_in_any_spelling_are_their_cycles(spelt):
    clean = taken(pd.DataFrame({"date": DAYS}))
    flags = clean.schema.encoder.flags
    for cycle, places in {"weekday": DAYS.dt.day_of_week, "month": DAYS.dt.month - 1, "hour": DAYS.dt.hour}.items():
        assert (clean.inputs[range(40), [flags[0, cycle][str(place)] for place in places]] == 1).all()
    assert clean.inputs.sum() == 4 * 40
    assert torch.equal(taken(pd.DataFrame({"date": spelt})).inputs, clean.inputs)
    assert torch.equal(encoded(clean.schema, {"date": spelt}), clean.inputs)


@pytest.mark.parametrize("form", ["%Y-%m", "%m/%Y", "%b-%y", "%B %Y", "%Y, %B"])
def test_a_month_alone_is_its_first_day(form):
    months = pd.Series(pd.date_range("2013-01", periods=14, freq="MS"))
    spelt, clean = (taken(pd.DataFrame({"period": each})) for each in (months.dt.strftime(form), months))
    assert torch.equal(spelt.inputs, clean.inputs)


def test_amounts_with_a_scale_or_an_accountants_zero_are_numbers():
    spelt = ["$56.7M", "$12K", " $-   ", "($1.5bn)", "$1,200.50"]
    clean = taken(pd.DataFrame({"takings": [56.7e6, 12e3, 0, -1.5e9, 1200.5]}))
    assert torch.equal(taken(pd.DataFrame({"takings": spelt})).inputs, clean.inputs)


def test_a_doubtful_date_follows_the_last_file_or_the_option():
    iso, day_first = (taken(pd.DataFrame({"date": DAYS.dt.strftime(form)})).schema for form in ("%F", "%d/%m/%Y"))
    expected, doubtful = encoded(iso, {"date": ["2024-02-01"]}), {"date": ["01/02/2024"]}
    assert torch.equal(encoded(day_first, doubtful), expected)
    assert torch.equal(encoded(iso, doubtful, day_first=True), expected)
    with pytest.raises(priorloop.PriorloopError, match="day_first"):
        encoded(iso, doubtful)


@pytest.mark.parametrize("mark", "-/.")
def test_a_short_year_in_front_is_not_taken_for_the_day(mark):
    days = pd.Series(pd.date_range("2019-03-01", periods=400))
    with pytest.raises(priorloop.PriorloopError, match="four digits"):
        taken(pd.DataFrame({"date": days.dt.strftime(mark.join(["%y", "%m", "%d"]))}))
    taken(pd.DataFrame({"due": [f"15{mark}06{mark}{year}" for year in range(10, 31)]}), day_first=True)
    for dates in (days, pd.Series(pd.date_range("2001-01-15", "2026-01-15", freq="ME"))):
        iso, short = (taken(pd.DataFrame({"date": dates.dt.strftime(form)})) for form in ("%F", f"%d{mark}%m{mark}%y"))
        assert torch.equal(iso.inputs, short.inputs)


def test_a_doubtful_number_is_read_by_its_company_its_range_or_the_option():
    prices = np.arange(100, 3000, 4)
    clean = taken(pd.DataFrame({"price": prices}))
    for mark in ",.":
        spelt = [f"{price:,}".replace(",", mark) for price in prices]
        assert torch.equal(taken(pd.DataFrame({"price": spelt})).inputs, clean.inputs)
        assert torch.equal(encoded(clean.schema, {"price": spelt[-1:]}), clean.inputs[-1:])
    few = taken(pd.DataFrame({"price": ["806", "1.237"]}), decimal="comma").schema
    assert few.encoder.ramps.wide[0].zero == (806 + 1237) / 2


def test_categories_and_gaps_join_their_respellings():
    first = taken(pd.DataFrame({"plan": ["Pro Max", "basic", None], "paid": [True, False, True], "x": [1, None, 3]}))
    respelt = {"plan": ["pro  max ", "ＢＡＳＩＣ.", "?"], "paid": ["Yes", "0", "TRUE"], "x": ["1.0", "#N/A", "3"]}
    assert torch.equal(encoded(first.schema, respelt), first.inputs)
    assert len(first.inputs.unique(dim=0)) == 3


def test_ids_and_row_numbers_are_left_out_and_real_features_are_not():
    generator, rows = np.random.default_rng(0), 60
    left_out = {
        "customer": [f"C-{number:x}" for number in generator.permutation(1000)[:rows]],
        "n": generator.permutation(rows),
        "OrderID": generator.permutation(10**6)[:rows],
    }
    kept = {
        "flag": generator.choice(["yes", ""], rows),
        "Label": generator.normal(size=rows),
        "precise": 1.7e9 + generator.normal(0, 1e-3, rows),
        "price": np.sort(generator.permutation(10**5)[:rows]),
        "centre_row": generator.integers(200, size=rows),
        "store_id": generator.integers(3, size=rows),
        "seen": generator.integers(1.70e9, 1.71e9, rows),
    }
    encoder = taken(pd.DataFrame(left_out | kept)).schema.encoder
    assert list(encoder.left_out) == list(left_out)
    assert [column.kind for column in encoder.columns] == ["categories", *["numbers"] * 4, "categories", "dates"]


def test_every_container_gives_the_same_inputs():
    x = np.random.default_rng(0).integers(4, size=(9, 2)) / 4
    expected = taken(x).inputs
    tensor, frame = torch.tensor(x, requires_grad=True), pd.DataFrame(x, columns=["a", "b"])
    for other in (
        scipy.sparse.csr_array(x),
        tensor,
        list(tensor),
        frame.to_dict("records"),
        pa.table(frame),
        x.astype(str),
    ):
        assert torch.equal(taken(other).inputs, expected)
    assert torch.equal(taken(np.ma.masked_equal(x, 0)).inputs, taken(np.where(x == 0, np.nan, x)).inputs)


def test_a_large_table_is_encoded_on_demand_to_the_same_inputs(monkeypatch):
    tables = [random_table(np.random.default_rng(seed), 30) for seed in range(3)]
    whole = taken(*tables, allow=["moved"]).inputs
    monkeypatch.setattr(dataset, "LARGEST_EXPANDED", 0)
    lazy, rows = taken(*tables, allow=["moved"]).inputs, torch.tensor([80, 3, 41])
    assert not isinstance(lazy, torch.Tensor)
    assert torch.equal(lazy.index_select(0, rows), whole[rows])


def test_a_model_outgrows_its_full_factor_and_learns_a_thousand_more_categories():
    generator = np.random.default_rng(0)
    truth = generator.integers(2, size=1500)

    def month(shops, rows):
        shop = generator.integers(shops, size=rows)
        return pd.DataFrame({"shop": [f"shop {each}" for each in shop]}), truth[shop]

    model = priorloop.train(*month(100, 1000), hidden=20).update(*month(1500, 12_000))
    assert model.evaluate(*month(1500, 1000)).accuracy > 0.95


@pytest.mark.parametrize("labels", [[3, 10], [0.5, 2.0], [False, True], ["01", "2"]])
def test_labels_come_back_in_their_type_and_a_used_model_pickles(labels):
    x, y = np.array([[0.0], [1.0]] * 5), np.array(labels * 5)
    with torch.autocast("cpu"):
        model = priorloop.train(x, y, epochs=50)
        assert (model.predict(x).prediction == y).all()
    assert pickle.loads(pickle.dumps(model)).predict(x).prediction.dtype == y.dtype


@pytest.mark.parametrize(
    ("name", "cells", "numbers"),
    [
        ("lifetime_value", ["21000.5", "45000.25"], [21000.5, 45000.25]),
        ("time_ms", ["21000", "45000"], [21000, 45000]),
        ("revenue", ["1000000000", "1200000000"], [1e9, 1.2e9]),
        ("call", ["00:01:30", "1 days 00:00:02"], [90, 86402]),
        ("term", ["1 year", "9 years"], [1, 9]),
        ("fee", ["USD 12.50", "3"], [12.5, 3]),
        ("share", ["12%", "0.5 %"], [0.12, 0.005]),
        ("rating", ["4", "Don't know"], [4, np.nan]),
    ],
)
def test_quantities_are_numbers_whatever_they_resemble(name, cells, numbers):
    encoder = taken(table := pd.DataFrame({name: cells})).schema.encoder
    cells = encoder.read(read_memory(table, None, Request(False)), Options())
    np.testing.assert_allclose(cells.numbers[:, 0], numbers)


def test_a_column_keeps_its_unit_and_can_be_given_its_kind():
    table = pd.DataFrame({"mass": ["75 kg", "80 kg"], "room": [101, 305]})
    schema = taken(table, kinds={"Room": "categories"}).schema
    assert [column.kind for column in schema.encoder.columns] == ["numbers", "categories"]
    with pytest.raises(priorloop.PriorloopError, match="'mass': it was in kg, and is now in lb"):
        encoded(schema, table.assign(mass="165 lb"))
    with pytest.raises(priorloop.PriorloopError, match="no column 'mas'"):
        taken(table, schema=schema, ignore=["mas"])


def test_a_frames_copy_of_the_labels_is_no_feature(wine):
    model = priorloop.train(wine.rename(columns={"label": "grape"}), wine.label.to_numpy(), epochs=1)
    assert model._checkpoint.schema.encoder.column_names == list(wine)[:-1]
