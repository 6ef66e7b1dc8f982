import operator

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

from mla_toolkit.runs import events, tags
from mla_toolkit.runs.curves import read_curves
from mla_toolkit.runs.events import read_events
from mla_toolkit.runs.layout import BehaviorFolder
from tests.runs.support import LONG_AGO, line, settings_of, write_events


def assert_read_as_tensorboard_does(path):
    scalars, histograms = {}, {}
    for event in LegacyEventFileLoader(str(path)).Load():
        for value in event.summary.value:
            if value.HasField("simple_value"):
                scalars.setdefault(value.tag, []).append((event.step, value.simple_value))
            elif value.HasField("histo"):
                h = value.histo
                figures = (event.step, h.min, h.max, h.num, h.sum, h.sum_squares)
                histograms.setdefault(value.tag.removesuffix("_hist"), []).append(figures)
    ours = read_events(path)
    np.testing.assert_equal(ours.scalars, scalars)
    np.testing.assert_equal(ours.histograms, histograms)
    return ours


def test_the_corpus_is_read_as_tensorboard_reads_it(corpus):
    files = [assert_read_as_tensorboard_does(path) for path in corpus.rglob("events.out.*")]
    assert sum(bool(each.scalars and each.histograms) for each in files) >= 10
    assert all("trainer_type" in each.settings and not each.problem for each in files)


TAGS = st.builds(operator.mul, st.text("a/é\x15\n", max_size=5), st.integers(1, 60))


@given(
    st.dictionaries(TAGS, st.lists(st.floats(width=32), max_size=3), max_size=3),
    st.integers(0, 2**62),
)
def test_any_tag_step_and_value(tmp_path, curves, first):
    assert_read_as_tensorboard_does(write_events(tmp_path, curves, first=first))


@pytest.fixture
def small(tmp_path):
    curves = {tags.RETURN: [1, 2, 3], tags.ENTROPY: [3, 2, 1]}
    return write_events(tmp_path / "Agent", curves, spread=1)


def test_a_file_cut_short_anywhere_keeps_its_whole_records(small):
    whole = small.read_bytes()
    for size in range(0, len(whole), 13):
        small.write_bytes(whole[:size])
        assert assert_read_as_tensorboard_does(small).problem is None


def test_a_flipped_byte_anywhere_ends_the_file_there(small):
    whole = small.read_bytes()
    for at in range(0, len(whole), 13):
        small.write_bytes(whole[:at] + bytes([whole[at] ^ 0x40]) + whole[at + 1 :])
        assert "damaged" in assert_read_as_tensorboard_does(small).problem


def test_a_damaged_histogram_is_left_out_though_its_checksum_is_not_read(small, monkeypatch):
    monkeypatch.setattr(events, "_LONGEST_CHECKED", 0)
    small.write_bytes(small.read_bytes().replace(np.float64(500).tobytes(), b"\x7e" * 8))
    assert read_curves(BehaviorFolder(small.parent)).episodes.counts.steps.tolist() == [1000, 3000]


def test_a_file_past_the_limit_is_not_read(small, monkeypatch):
    monkeypatch.setattr(events, "LARGEST_FILE", 10)
    assert "limit" in read_events(small).problem


@pytest.mark.parametrize(
    ("first", "later", "joined"),
    [
        (5000, [50, 60], {1: 1, 2: 2, 3: 3, 4: 4, 5: 50, 6: 60}),  # resumed
        (3000, [30], {1: 1, 2: 2, 3: 30}),  # from an earlier checkpoint, after a crash
        (1000, [10, 20], {1: 10, 2: 20}),  # --force, where the old file could not be deleted
        (9000, [], {1: 1, 2: 2, 3: 3, 4: 4}),  # stopped before its first summary
    ],
)
def test_the_starts_of_a_run_are_joined(tmp_path, first, later, joined):
    write_events(tmp_path, {tags.RETURN: [1, 2, 3, 4], tags.ENTROPY: [1, 1, 1, 1]})
    write_events(tmp_path, {tags.RETURN: later}, first=first, began=LONG_AGO + 99)
    curves = read_curves(BehaviorFolder(tmp_path))
    assert dict(zip(curves.returns.steps // 1000, curves.returns.values, strict=True)) == joined
    assert all(curves[tags.ENTROPY].steps < first)


def test_force_with_rarer_summaries_leaves_nothing_of_the_run_before(tmp_path):
    write_events(tmp_path, {tags.RETURN: line(1, 2)})
    settings = settings_of(summary_freq=5000)
    write_events(tmp_path, {tags.RETURN: [7]}, first=5000, began=LONG_AGO + 99, settings=settings)
    assert read_curves(BehaviorFolder(tmp_path)).returns.values.tolist() == [7]


def test_the_return_includes_the_group_s(tmp_path):
    write_events(tmp_path, {tags.RETURN: [1, 2, np.nan], tags.GROUP_RETURN: [10, 20, 30]})
    assert read_curves(BehaviorFolder(tmp_path)).returns.values.tolist() == [11, 22]
