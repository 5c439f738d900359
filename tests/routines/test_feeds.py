from wakeful.routines.feeds import FeedState, after_reading, offer
from wakeful.tools.documents import Entry


def test_what_is_stored_of_a_feed_is_bounded_and_the_loss_is_told():
    state = FeedState(seen=())
    for poll in range(30):
        page = [Entry(f"{poll}-{n}", "title", "", "", "x" * 9000) for n in range(100)]
        state = after_reading(state, page)
    assert (len(state.seen), len(state.waiting)) == (2100, 1000)
    assert max(len(each.summary) for each in state.waiting) == 300
    assert "2,000 older items" in offer(state, 16_000)[0]


def test_entries_that_share_an_id_or_a_link_are_told_apart():
    page = [Entry("same", title, "/", "", "") for title in "ab"]
    page += [Entry("", "Status", "/", f"2020-01-0{day}", "") for day in "12"]
    page += [Entry("", "", "/", "", summary) for summary in "cd"]
    state = after_reading(FeedState(), page + page)
    assert len(state.waiting) == 6
    assert after_reading(state, page) == state
