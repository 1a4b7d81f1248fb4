"""What every store promises."""

import asyncio
import random

import numpy as np
import pytest

from seasoned.core.errors import InputError
from seasoned.storage.vectors.base import Page, Query, Stamp, newest_entries, optional, passes
from tests.support.entries import STAMP, direction, entry, everything, without_vectors

LARGE = random.Random(0).randbytes(100_000).hex()


@pytest.fixture
async def made(store, space):
    await store.create(space, STAMP)
    return space


def ids(hits):
    return [hit.id for hit in hits]


async def test_a_missing_space_reads_as_empty(store, space):
    assert await store.stamp(space) is None
    assert await store.search(space, [Query(direction(0), (), 5)] * 2) == [[], []]
    assert await store.get(space, ["x"]) == {}
    assert await store.scan(space, (), 5, None) == Page([], None)
    assert await store.by_age(space, (), 5, newest=True) == []
    assert await store.count(space, ()) == 0
    await store.delete(space, ["x"])
    await store.flush(space)
    await store.drop(space)


async def test_a_write_to_a_missing_space_is_refused(store, space):
    for write in store.insert, store.apply:
        with pytest.raises(InputError, match=f"no namespace '{space}'"):
            await write(space, [entry("x")])


async def test_an_optional_label_admits_entries_that_lack_its_name(store, made):
    owners = {"shared": (), "ours": ("owner", "owner:1"), "theirs": ("owner", "owner:2")}
    entries = [entry(id, labels=("a", *labels)) for id, labels in owners.items()]
    await store.insert(made, [*entries, entry("other kind", labels=("b",))])
    labels = "a", optional("owner:1")
    [hits] = await store.search(made, [Query(direction(0), labels, 9)])
    scanned, aged = await everything(store, made, labels), await store.by_age(made, labels, 9, True)
    for found in hits, scanned, aged, [each for each in entries if passes(each, labels)]:
        assert sorted(ids(found)) == ["ours", "shared"]
    assert await store.count(made, labels) == 2


async def test_create_keeps_the_first_stamp_and_the_entries(store, made):
    await store.insert(made, [entry("x")])
    assert await store.create(made, Stamp(embedder="other", dimensions=9)) == STAMP
    assert await store.stamp(made) == STAMP
    assert await store.count(made, ()) == 1


async def test_many_callers_that_create_and_write_at_once_share_one_space(store, space):
    async def arrive(id):
        await store.create(space, STAMP)
        await store.insert(space, [entry(id)])

    await asyncio.gather(*(arrive(str(n)) for n in range(8)))
    assert await store.count(space, ()) == 8


async def test_32_inserts_at_once_store_32(store, made):
    await asyncio.gather(*(store.insert(made, [entry(str(n))]) for n in range(32)))
    [hits] = await store.search(made, [Query(direction(0), ("a",), 50)])
    assert sorted(map(int, ids(hits))) == list(range(32))


@pytest.mark.parametrize("detail", ["", 'é 😀 "\\\n\0', LARGE], ids=["empty", "odd", "200 KB"])
async def test_only_a_whole_read_returns_the_detail_and_the_vector(store, made, detail):
    id = "ünï/../ ?"
    fields = {"labels": ("z", "env:a b"), "born": 2**40, "position": 2**40 + 1}
    await store.insert(made, [entry(id, detail=detail, vector=direction(30), **fields)])

    for [whole] in (
        (await store.get(made, [id], whole=True)).values(),
        await everything(store, made),
    ):
        assert without_vectors([whole]) == [entry(id, detail=detail, vector=None, **fields)]
        assert whole.vector.dtype == np.float32
        assert whole.vector == pytest.approx(direction(30), abs=1e-6)

    small = entry(id, vector=None, **fields)
    [hits] = await store.search(made, [Query(direction(0), (), 5)])
    assert [hit[:3] for hit in hits] == [(small.id, small.born, small.summary)]
    assert await store.get(made, [id, "absent", id]) == {id: small}
    assert await store.scan(made, (), 5, None) == Page([small], None)
    assert await store.by_age(made, (), 5, newest=True) == [small]
    assert await store.count(made, ()) == 1


async def test_insert_never_overwrites(store, made):
    await store.insert(made, [entry("x", summary="first"), entry("x", summary="second")])
    await store.insert(made, [entry("x", summary="third", detail=LARGE, position=9), entry("y")])
    found = await everything(store, made)
    assert [(e.summary, e.detail) for e in found] == [("first", ""), ("of y", "")]


@pytest.mark.parametrize(("position", "kept"), [(4, "old"), (5, "old"), (6, "new")])
async def test_apply_writes_only_over_an_earlier_position(store, made, position, kept):
    await store.apply(made, [entry("x", position=5, summary="old")])
    await store.apply(made, [entry("x", position=position, summary="new"), entry("y", position=7)])
    assert [e.summary for e in await everything(store, made)] == [kept, "of y"]


async def test_apply_keeps_the_latest_of_an_id_that_comes_twice(store, made):
    versions = [(2, "early"), (3, "late"), (3, "replayed"), (1, "stale")]
    await store.apply(made, [entry("x", position=at, summary=text) for at, text in versions])
    assert [e.summary for e in await everything(store, made)] == ["late"]


async def test_apply_leaves_nothing_of_the_old_entry(store, made):
    await store.insert(made, [entry("x", detail=LARGE)])
    await store.apply(made, [entry("x", labels=("b",), position=2, vector=direction(90))])
    assert [e.detail for e in await everything(store, made)] == [""]
    old, [new] = await store.search(made, [Query(direction(90), (label,), 5) for label in "ab"])
    assert old == []
    assert new.similarity == pytest.approx(1)


async def test_a_deleted_entry_is_gone_and_its_id_is_free(store, made):
    await store.insert(made, [entry("x", detail=LARGE, position=5), entry("y", position=5)])
    await store.insert(made, [entry("z")])
    await store.delete(made, ["x", "y", "absent"])
    assert [e.id for e in await everything(store, made)] == ["z"]
    await store.insert(made, [entry("x")])
    await store.apply(made, [entry("y")])
    assert [(e.id, e.detail) for e in await everything(store, made)] == [(id, "") for id in "xyz"]


async def test_search_ranks_by_cosine_within_labels_and_age(store, made):
    await store.insert(
        made,
        [
            entry("far", vector=direction(180), labels=("a", "b"), born=3),
            entry("near", vector=direction(0), labels=("a",), born=1),
            entry("middle", vector=direction(60), labels=("a", "b"), born=2),
        ],
    )
    asked = [(("a",), 5), (("a",), 1), (("a",), 0), (("a", "b"), 5), (("c",), 5), (("a",), 5, 2)]
    found = await store.search(made, [Query(direction(0), *rest) for rest in asked])
    assert list(map(ids, found)) == [
        ["near", "middle", "far"],
        ["near"],
        [],
        ["middle", "far"],
        [],
        ["far"],
    ]
    assert [hit.similarity for hit in found[0]] == pytest.approx([1, 0.5, -1], abs=1e-5)


async def test_scan_count_and_by_age_follow_the_labels(store, made):
    await store.insert(
        made, [entry(f"{n:02}", born=n + 1, labels=("a", f"rest:{n % 2}")) for n in range(25)]
    )
    odd = ("a", "rest:1")
    assert [int(e.id) for e in await everything(store, made, odd, 4)] == list(range(1, 25, 2))
    assert await store.count(made, odd) == 12
    assert [e.id for e in await store.by_age(made, odd, 2, newest=True)] == ["23", "21"]
    assert [e.id for e in await store.by_age(made, odd, 2, newest=False)] == ["01", "03"]
    assert [e.id for e in await store.by_age(made, odd, 2, True, start=10)] == ["09", "07"]
    assert [e.id for e in await store.by_age(made, odd, 2, False, start=9)] == ["09", "11"]
    assert await store.by_age(made, odd, 0, newest=True) == []


async def test_empty_batches_do_nothing(store, made):
    await store.insert(made, [entry("x")])
    await store.insert(made, [])
    await store.apply(made, [])
    await store.delete(made, [])
    assert await store.get(made, []) == {}
    assert await store.search(made, []) == []
    assert await store.count(made, ()) == 1


async def test_a_batch_with_an_entry_that_has_no_vector_is_refused_whole(store, made):
    with pytest.raises(InputError, match="'y' cannot be stored without a vector"):
        await store.insert(made, [entry("x"), entry("y", vector=None)])
    assert await store.count(made, ()) == 0


async def test_dropping_one_of_two_spaces_leaves_the_other_untouched(store, made, other):
    await store.create(other, STAMP)
    await store.insert(made, [entry("x", summary="dropped")])
    await store.insert(other, [entry("x", summary="kept")])
    await store.drop(made)
    assert await store.stamp(made) is None
    await store.create(made, STAMP)
    assert await everything(store, made) == []
    assert [e.summary for e in await everything(store, other)] == ["kept"]


async def test_replace_moves_the_entries_and_the_stamp_every_time(store, space, other):
    for round in "123":
        stamp = Stamp(embedder=round, dimensions=4)
        assert await store.create(other, stamp) == stamp
        await store.insert(other, [entry(round)])
        await store.replace(space, other)
        assert await store.stamp(other) is None
        await store.drop(other)
        assert await store.stamp(space) == stamp
        assert [e.id for e in await everything(store, space)] == [round]


async def test_a_source_made_again_shares_nothing_with_the_space_it_became(store, space, other):
    await store.create(other, STAMP)
    await store.insert(other, [entry("moved")])
    await store.replace(space, other)
    await store.create(other, STAMP)
    await store.insert(other, [entry("fresh")])
    assert [e.id for e in await everything(store, space)] == ["moved"]
    assert [e.id for e in await everything(store, other)] == ["fresh"]


async def test_replace_from_a_missing_source_loses_nothing(store, made, other):
    await store.insert(made, [entry("x")])
    with pytest.raises(InputError, match=f"no namespace '{other}'"):
        await store.replace(made, other)
    assert await store.count(made, ()) == 1


async def test_after_a_rewind_earlier_positions_apply_again(store, space):
    await store.rewind(space, 3)
    await store.create(space, STAMP)
    await store.apply(
        space, [entry("old", position=2), entry("new", position=9, detail="d" * 5000)]
    )
    await store.rewind(space, 3)
    assert [(e.id, e.position, len(e.detail)) for e in await everything(store, space)] == [
        ("new", 3, 5000),
        ("old", 2, 0),
    ]
    await store.apply(space, [entry("new", position=4, summary="changed")])
    assert (await store.get(space, ["new"]))["new"].summary == "changed"


async def test_an_earlier_format_is_raised_and_keeps_its_embedder_and_entries(store, space):
    await store.create(space, STAMP.model_copy(update={"format": 1}))
    await store.insert(space, [entry("kept")])
    assert await store.create(space, STAMP.model_copy(update={"embedder": "other"})) == STAMP
    assert await store.stamp(space) == STAMP
    assert [each.id for each in await everything(store, space)] == ["kept"]


async def test_the_newest_are_read_in_pages_that_ties_may_span(store, made, monkeypatch):
    monkeypatch.setattr("seasoned.storage.vectors.base._AGED_AT_ONCE", 2)
    borns = [9, 8, 8, 5, 5, 5, 5, 5, 4, 3, 3, 1]
    await store.insert(made, [entry(str(n), born=born) for n, born in enumerate(borns)])
    for limit in 0, 2, 7, 12, 50:
        found = await newest_entries(store, made, ("a",), limit)
        assert [each.born for each in found] == borns[:limit]
        assert len({each.id for each in found}) == len(found)


async def test_terms_choose_the_hits_by_rarity_and_cosines_order_them(store, made):
    await store.insert(made, [entry("nearest")])
    assert await store.search(made, [Query(direction(0), (), 5, terms=(1,))]) == [[]]
    common = [entry(f"common {n}", terms=(1, 2), vector=direction(30)) for n in range(12)]
    rare = entry("rare", terms=(7, 2**32 - 1), vector=direction(60), born=5)
    hidden = entry("hidden", terms=(7,), labels=("b",))
    await store.insert(made, [*common, rare, hidden])
    asked = [(1, 0, (1, 2, 7)), (2, 0, (1, 7)), (5, 0, (9,)), (5, 1, (1, 7)), (1, 0, ())]
    one, two, none, young, dense = await store.search(
        made, [Query(direction(0), ("a",), *rest) for rest in asked]
    )
    assert (ids(one), none, ids(young), ids(dense)) == (["rare"], [], ["rare"], ["nearest"])
    assert [hit.similarity for hit in two] == pytest.approx([0.866, 0.5], abs=1e-3)


@pytest.mark.parametrize("crowd", [5, 40])
async def test_entries_with_other_labels_do_not_crowd_out_hits_by_terms(store, made, crowd):
    others = [entry(f"other {n}", terms=(1, 2), labels=("b",)) for n in range(crowd)]
    await store.insert(made, [*others, entry("ours", terms=(1,)), entry("unrelated", terms=(3,))])
    [hits] = await store.search(made, [Query(direction(0), ("a",), 2, terms=(1, 2))])
    assert ids(hits) == ["ours"]


async def test_terms_are_read_whole_and_go_with_their_entry(store, made):
    await store.insert(made, [entry(id, terms=(3, 2**32 - 1)) for id in "xyz"])
    assert (await store.get(made, ["x"]))["x"].terms == ()
    await store.apply(made, [entry("x", position=2)])
    await store.delete(made, ["y"])
    x, z = await everything(store, made)
    assert (x.terms, z.terms) == ((), (3, 2**32 - 1))
    assert z.vector == pytest.approx(direction(0))
    [hits] = await store.search(made, [Query(direction(0), (), 5, terms=(3,))])
    assert ids(hits) == ["z"]


@pytest.mark.parametrize("labels", [(), ("b",), ("b", optional("owner:1"))])
async def test_a_search_that_found_nothing_finds_what_is_written_later(store, made, labels):
    async def found(**narrowing):
        [hits] = await store.search(made, [Query(direction(0), labels, 9, **narrowing)])
        return sorted(ids(hits))

    assert await found() == []
    await store.insert(made, [entry("x")])
    assert await found() == ([] if labels else ["x"])
    await store.apply(made, [entry("x", labels=("b",), position=2)])
    assert await found(born_after=5) == await found(terms=(7,)) == []
    assert await found() == ["x"]
    await store.delete(made, ["x"])
    assert await found() == []
    await store.insert(made, [entry("y", labels=("b", "owner", "owner:1"))])
    assert await found() == ["y"]
