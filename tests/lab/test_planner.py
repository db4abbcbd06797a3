from datetime import UTC, datetime, timedelta

from hypothesis import given
from hypothesis import strategies as st

from portal.planning.planner import Request, plan
from portal.planning.pools import Card, Need

NOW = datetime(2027, 3, 1, 9, 0, tzinfo=UTC)
HOUR = timedelta(hours=1)
MODELS = ["NVIDIA A10", "NVIDIA A100"]


@st.composite
def hosts(draw):
    busy = st.none() | st.integers(-1, 5).map(lambda hours: NOW + hours * HOUR)
    cards = [Card(n, draw(st.sampled_from(MODELS)), busy_until=draw(busy)) for n in range(draw(st.integers(0, 6)))]
    needs = st.builds(Need, st.integers(1, 3), st.sampled_from(["", "A10", "A100"]))
    obstacles = st.sampled_from(["", "", "", "Stopped."])
    count = draw(st.integers(0, 8))
    return cards, [Request(n, draw(needs), draw(st.integers(1, 4)) * HOUR, draw(obstacles)) for n in range(count)]


@given(hosts())
def test_a_start_gets_exactly_its_count_of_free_cards_of_one_acceptable_model(host):
    cards, requests = host
    planned = plan(NOW, cards, requests)
    given_out = [card for started in planned.starts.values() for card in started]
    assert len(given_out) == len(set(given_out))
    for request_id, started in planned.starts.items():
        request, chosen = requests[request_id], [cards[card] for card in started]
        assert (request.obstacle, len(chosen), len({card.model for card in chosen})) == ("", request.need.count, 1)
        assert all(card.busy_until is None and request.need.accepts(card) for card in chosen)


@given(hosts())
def test_every_request_either_starts_or_has_a_place_and_a_reason(host):
    cards, requests = host
    planned = plan(NOW, cards, requests)
    assert sorted([*planned.starts, *planned.forecasts]) == [request.id for request in requests]
    forecasts = planned.forecasts.values()
    assert sorted(forecast.position for forecast in forecasts) == list(range(1, len(forecasts) + 1))
    assert all(forecast.reason and (forecast.estimated_start or NOW) >= NOW for forecast in forecasts)


@given(hosts())
def test_the_estimates_never_need_more_cards_than_there_are(host):
    cards, requests = host
    planned = plan(NOW, cards, requests)
    starts = dict.fromkeys(planned.starts, NOW) | {n: f.estimated_start for n, f in planned.forecasts.items()}
    runs = [(start, requests[n]) for n, start in starts.items() if start]
    for moment, _ in runs:
        wanted = sum(request.need.count for start, request in runs if start <= moment < start + request.duration)
        assert wanted <= sum((card.busy_until or NOW) <= moment for card in cards)


@given(hosts())
def test_a_later_request_never_delays_an_earlier_one(host):
    cards, requests = host
    without, with_it = plan(NOW, cards, requests[:-1]), plan(NOW, cards, requests)
    assert without.starts.items() <= with_it.starts.items()
    for request_id, forecast in without.forecasts.items():
        assert with_it.forecasts[request_id].estimated_start == forecast.estimated_start


def test_a_card_that_is_overdue_is_not_free():
    planned = plan(NOW, [Card(1, "T4", busy_until=NOW - HOUR)], [Request(1, Need(), HOUR)])
    assert (planned.starts, planned.forecasts[1].estimated_start) == ({}, NOW)


def test_a_wait_for_one_model_does_not_hold_up_another():
    cards = [Card(1, "NVIDIA A10", busy_until=NOW + HOUR), Card(2, "NVIDIA A100")]
    planned = plan(NOW, cards, [Request(1, Need(model="a10"), HOUR), Request(2, Need(), HOUR)])
    assert (planned.starts, planned.forecasts[1].estimated_start) == ({2: [2]}, NOW + HOUR)


def test_memory_is_asked_for_as_it_is_sold_and_unknown_memory_never_qualifies():
    need = Need(min_memory_gb=16)
    assert [need.accepts(Card(1, "T4", size)) for size in (15 * 1024**3, 12 * 1024**3, None)] == [True, False, False]
