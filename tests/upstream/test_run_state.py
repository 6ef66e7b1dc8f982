from mlagents.trainers.learn import parse_command_line
from mlagents.trainers.stats import GaugeWriter, StatsReporter
from mlagents.trainers.training_status import GlobalTrainingStatus, StatusType

from mla_toolkit.upstream.run_state import fresh_run_state


def test_a_run_inherits_nothing_from_the_one_before(tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text("default_settings: {max_steps: 7}", encoding="utf-8")
    with fresh_run_state():
        assert parse_command_line([str(config), "--seed", "3"]).behaviors["A"].max_steps == 7
        GlobalTrainingStatus.set_parameter_state("A", StatusType.ELO, 1300)
        StatsReporter.add_writer(GaugeWriter())
        StatsReporter("A").add_stat("Speed", 1.0)
    config.write_text("{behaviors: {A: {}}, env_settings: {seed: 5}}", encoding="utf-8")
    with fresh_run_state():
        options = parse_command_line([str(config)])
        assert (options.behaviors["A"].max_steps, options.env_settings.seed) == (500_000, 5)
        assert GlobalTrainingStatus.get_parameter_state("A", StatusType.ELO) is None
        assert StatsReporter("A").get_stats_summaries("Speed").num == 0
        assert StatsReporter.writers == []
