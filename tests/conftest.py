from hypothesis import settings

from support.corpus import file_coverage_under

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_runtest_logfinish():
    file_coverage_under("")
