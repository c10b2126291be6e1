"""Objects that are made in compiled code, linked, shared and changed."""

import copy
import heapq
import operator
import types
from collections import defaultdict, deque
from dataclasses import dataclass, field

import numpy as np
import pytest
from oracle import check, check_both, refusal, sample
from tiers import sweep

import malt

KEYS = sample(40, np.int64), sample(1, np.int64), sample(25)


class Node:
    def __init__(self, key):
        self.key, self.left, self.right = key, None, None


def insert(node, key):
    if node is None:
        return Node(key)
    if key < node.key:
        node.left = insert(node.left, key)
    else:
        node.right = insert(node.right, key)
    return node


def in_order(node):
    if node is not None:
        yield from in_order(node.left)
        yield node.key
        yield from in_order(node.right)


def search_tree(keys):
    root = None
    for key in keys:
        root = insert(root, key)
    return list(in_order(root)), root


def without_recursion(keys):
    root, height = Node(keys[0]), 0
    for key in keys[1:]:
        node, depth = root, 1
        while (child := node.left if key < node.key else node.right) is not None:
            node, depth = child, depth + 1
        if key < node.key:
            node.left = Node(key)
        else:
            node.right = Node(key)
        height = max(height, depth)
    return height


@dataclass
class Link:
    value: float
    next: "Link | None" = None


def reversed_chain(keys):
    head = None
    for key in keys:
        head = Link(key, head)
    previous = None
    while head:
        head.next, previous, head = previous, head, head.next
    return previous


class Ring:
    __slots__ = ("after", "before", "number")

    def __init__(self, number):
        self.number = number
        self.before = self.after = self


def josephus(keys):
    first = Ring(0)
    for number in range(1, len(keys)):
        new = Ring(number)
        new.before, new.after = first.before, first
        first.before.after = new
        first.before = new
    node = first
    for _ in keys:
        node = node.after.after
        node.before.after, node.after.before = node.after, node.before
    return node.number, node is first, node == first.after


@dataclass
class Agent:
    wealth: float
    position: np.ndarray
    history: list = field(default_factory=list)

    @property
    def is_rich(self):
        return self.wealth > 3

    def pay(self, other, amount):
        self.wealth -= amount
        other.wealth += amount
        other.history.append(amount)


def economy(keys):
    agents = [Agent(1.0, np.zeros(2)) for _ in range(len(keys) + 1)]
    for key in keys:
        payer, payee = agents[int(key) % len(agents)], agents[int(key * key) % 2]
        payer.pay(payee, 0.5)
        payee.position += 1
        if payee.is_rich:
            agents.append(Agent(payee.wealth / 2, payee.position))
    return agents, payee is agents[0]


class Shape:
    sides = 0

    def grow(self):
        self.size += 1


class Square(Shape):
    sides = 4

    def __init__(self, size):
        self.size = size

    def area(self):
        return self.size**2


class Frame(Shape):
    def __init_subclass__(cls):
        raise AssertionError

    def __init__(self, inner):
        self.size, self.inner = 1, inner

    def area(self):
        return self.size + self.inner.area()

    def grow(self):
        super().grow()
        self.inner.grow()


def dispatch(keys):
    shapes = [Square(1.0)]
    for key in keys:
        shapes.append(Square(key) if key > 0 else Frame(shapes[-1]))
    for shape in shapes:
        shape.grow()
    return [(s.area(), s.sides, isinstance(s, Frame), type(s) is Square) for s in shapes]


class Vertex:
    def __init__(self, number):
        self.number, self.edges = number, []


def breadth_first(keys):
    vertices = [Vertex(n) for n in range(len(keys))]
    for vertex, key in zip(vertices, keys):
        vertex.edges += [vertices[int(key) % len(keys)], vertices[vertex.number // 2]]
    start = vertices[-1]
    distance, waiting = {start: 0}, deque([start])
    while waiting:
        vertex = waiting.popleft()
        for other in vertex.edges:
            if other not in distance:
                distance[other] = distance[vertex] + 1
                waiting.append(other)
    return [(v.number, d) for v, d in distance.items()], vertices.index(start), start in start.edges


def trie(keys):
    root = {}
    for key in keys:
        node = root
        for digit in range(3):
            node = node.setdefault(int(key * 7) >> digit & 1, {})
    return root


class Prefix:
    def __init__(self):
        self.children, self.count = {}, 0


def trie_of_objects(keys):
    root = Prefix()
    for key in keys:
        node = root
        for digit in range(3):
            bit = int(key * 7) >> digit & 1
            if bit not in node.children:
                node.children[bit] = Prefix()
            node = node.children[bit]
            node.count += 1
    return root


def groups(keys):
    found = defaultdict(set)
    for position, key in enumerate(keys):
        found[int(key) % 3].add(position)
    return found


@dataclass(order=True)
class Event:
    time: float
    repeats: int = field(compare=False, default=0)


def events(keys):
    waiting, log = [], []
    for key in keys:
        heapq.heappush(waiting, Event(key))
    while waiting:
        event = heapq.heappop(waiting)
        log.append((event.time, event.repeats))
        if event.repeats < 1:
            event.time, event.repeats = event.time + 2, event.repeats + 1
            heapq.heappush(waiting, event)
    return log


def late_attributes(keys):
    nodes = [Node(key) for key in keys]
    for node in nodes:
        if node.key > 0:
            node.mark = np.float32(node.key) * 1j
        if node.key > 4:
            del node.mark
    return [(hasattr(node, "mark"), getattr(node, "mark", None)) for node in nodes], nodes[0].mark


def copies(keys):
    root = search_tree(keys)[1]
    root.right = root.left
    shallow, deep = copy.copy(root), copy.deepcopy(root)
    insert(root, -99)
    return list(in_order(shallow)), list(in_order(deep)), deep.left is deep.right, deep is root


def copied_agents(keys):
    agents = economy(keys)[0]
    twins = copy.deepcopy(agents)
    for agent in twins:
        agent.position += 1
        agent.history.append(1.0)
    return agents, twins


@dataclass(frozen=True)
class Cell:
    row: int
    column: int


class Named:
    def __init__(self, number):
        self.number = number

    def __eq__(self, other):
        return self.number == other.number

    def __hash__(self):
        return hash((self.number, "named"))


def keys_by_value(keys):
    cells, names = {}, set()
    for key in keys:
        cell = Cell(int(key) % 2, int(key) % 3)
        cells[cell] = cells.get(cell, 0) + 1
        names.add(Named(int(key)))
    return cells, len(names)


def shared_after_a_branch(keys):
    if keys[0] > 0:
        a = b = [1.0]
    else:
        a, b = [2.0], [3.0]
    a.append(4.0)
    return a, b, a is b


@sweep(
    "function",
    [
        *(search_tree, without_recursion, reversed_chain, josephus, economy, dispatch),
        *(breadth_first, trie, trie_of_objects, groups, events, copies, copied_agents),
        *(keys_by_value, shared_after_a_branch),
    ],
    quick=[search_tree, josephus, dispatch, groups],
)
def test_programs(function):
    check(function, (KEYS[0],), (KEYS[1],), (-KEYS[0],), dynamic=True)


def test_attributes_that_only_some_have():
    calls = (np.array([1, -1, 7]),), (np.array([-1, 1, 7]),)
    check_both(late_attributes, *calls, raises=AttributeError)


def test_what_leaves_keeps_its_identity():
    def f(x, n):
        first = last = Ring(x)
        for _ in range(n):
            last.after = Ring(np.zeros(2))
            last = last.after
        last.after = first
        return first, [last, last]

    x = np.ones(2)
    first, (last, again) = malt.compile(f)(x, 1)
    assert type(first) is Ring and first.number is x
    assert last is again and last.after is first and first.before is first


def chain(n):
    head = None
    for value in range(n):
        head = Link(value, head)
    return head


def test_a_long_chain_is_freed_and_returned_without_recursion():
    assert malt.compile(lambda n: chain(n).value + chain(n).value)(10**6) == 2 * 10**6 - 2
    head = malt.compile(chain)(20_000)
    assert head.next.next.value == 19_997
    while head:
        head = head.next


def test_memory_is_freed_as_a_loop_goes():
    def f(n):
        total = 0
        for k in range(n):
            total += chain(10 + k % 3).next.value
        return total

    assert check(f, (10,))(10**6) > 0
    (compiled := malt.compile(f))(10**6)
    assert compiled.stats.allocations < 10


def test_an_object_that_does_not_escape_is_not_on_the_heap():
    def f(x):
        total = Link(0.0)
        for v in x:
            total = Link(total.value + v)
        return total.value

    assert "record" not in check(f, (sample(5),)).lower("f64[5]").jaxpr


def test_the_callers_objects_in_a_run_time_list():
    def f(agents, limit):
        rich = [agent for agent in agents if agent.wealth > limit]
        for agent in rich:
            agent.wealth -= 1
        return agents[1] in rich, rich[0] is agents[0]

    check(f, *(lambda v=v: ([Agent(w, np.ones(1)) for w in (1.0, 3.0)], v) for v in (0.0, 2.0)))


def test_a_closure_in_a_field_is_refused():
    def f(x):
        head = chain(x[0])
        head.value = lambda: x
        return head.next.value

    assert "holds a function" in refusal(f, np.array([3])).cause


def test_an_object_that_is_stored_many_times_leaves_as_one():
    def f(x):
        node, row = Node(1), [0, 0]
        return [Link(node) for _ in range(x[0])], [row] * x[0]

    links, rows = malt.compile(f)(np.array([3]))
    assert links[0].value is links[2].value and rows[0] is rows[2]


class Boxed:
    def __init__(self, items):
        self.items = items

    def __deepcopy__(self, memo):
        return Boxed(copy.deepcopy(self.items, memo))


@pytest.mark.slow
def test_a_deep_copy_keeps_what_is_shared():
    def f(x):
        row, vector = [0] * x[0], np.zeros(2)
        twins = copy.deepcopy([(row, vector) for _ in range(x[0])])
        a, b = copy.deepcopy((Boxed(row), Boxed(row)))
        twins[0][0][0] = twins[0][1][0] = a.items[0] = 7
        return twins[1], b.items

    check(f, (np.array([3]),))


class Near:
    def __init__(self, value):
        self.value = value

    def __hash__(self):
        return hash(self.value)

    def __eq__(self, other):
        return abs(self.value - getattr(other, "value", other)) < 99


def test_only_keys_with_equal_hashes_are_compared():
    check(
        lambda x: (len({Near(v) for v in x}), Near(x[0]) in {int(v) for v in x}), (np.arange(50),)
    )


def _kept_and_stored(items, new):
    items.append(new)
    return new, items


def _twice_in_an_item(items, new):
    return [(each, each) for each in map(copy.copy, items)][-1:]


ROUTES_OUT = {
    "kept": (_kept_and_stored, lambda new, items: new is items[-1]),
    "fetched": (lambda items, _: (items[-1], items), lambda last, items: last is items[-1]),
    "fetched twice": (lambda items, _: (items[-1], items[len(items) - 1]), operator.is_),
    "sliced": (lambda items, _: (items[1:], items), lambda rest, items: rest[-1] is items[-1]),
    "copied": (lambda items, _: (items.copy(), items), lambda a, b: a[0] is b[0]),
    "nested": (lambda items, _: [items[:] for _ in items][:2], lambda a, b: a[0] is b[0]),
    "paired": (_twice_in_an_item, lambda pair: pair[0] is pair[1]),
}


@dataclass
class Counted:
    count: int


@pytest.mark.parametrize("route", ROUTES_OUT)
@sweep("make", [Counted, lambda i: [i], lambda i: {"count": i}], quick=[Counted])
def test_an_object_that_leaves_by_two_ways_is_one(route, make):
    function, is_one = ROUTES_OUT[route]
    assert is_one(*malt.compile(lambda n: function([make(i) for i in range(n)], make(7)))(3))


def _stored_among_wider_rows(wholes, halves):
    grid, row = [halves[:] for _ in halves], wholes[:]
    grid.append(row)
    row[0] = 5
    return sum(grid[-1])


def _fetched_before_a_wider_row(wholes, halves):
    grid = [wholes[:] for _ in wholes]
    row = grid[0]
    grid.append(halves)
    row[0] = 5
    return sum(grid[0])


def _joined_with_a_wider_row(wholes, halves):
    grid = [wholes[:] for _ in wholes]
    row = grid[0] if len(grid) > 1 else halves
    row[0] = 5
    return sum(grid[0])


@sweep(
    "function",
    [_stored_among_wider_rows, _fetched_before_a_wider_row, _joined_with_a_wider_row],
    quick=[_fetched_before_a_wider_row],
)
def test_a_row_stays_shared_when_its_items_widen(function):
    check(lambda n: function(list(range(n)), [i / 2 for i in range(n)]), (1,), (3,))


def test_a_list_from_a_defaultdict_keeps_its_identity():
    def f(n):
        index, name = defaultdict(list), "first"
        rows = [[i] for i in range(n)]
        rows.append(index[name])
        return rows, index

    rows, index = malt.compile(f)(2)
    assert rows[-1] is index["first"]


def test_an_object_that_cannot_keep_its_identity_is_refused():
    def f(n):
        items = [types.SimpleNamespace(count=i) for i in range(n)]
        return items[0], items

    assert "may leave it twice" in str(refusal(f, 2))
