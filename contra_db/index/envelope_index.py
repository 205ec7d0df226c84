"""Exact branch-and-bound search under any measure with a lower bound, on a tree of envelopes."""

import heapq
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numba import types

from contra_db.concurrency import is_main_thread, map_ordered, resolve_thread_count, run_interruptible
from contra_db.geometry.tracks import Flags, Floats, Ints
from contra_db.index import BLOCK_SIZE, Neighbors, top_k
from contra_db.index.envelope_tree import (
    ENVELOPES_TYPE,
    Envelopes,
    EnvelopeTree,
    build_tree,
    compute_query_envelopes,
    merge_envelopes,
)
from contra_db.index.shard_reader import StoredShard
from contra_db.index.stored_envelopes import EnvelopeFilter
from contra_db.jit import (
    CANCEL_FLAG,
    FLOAT_MATRIX,
    FLOATS,
    INTS,
    CancelFlag,
    call_cancellable,
    compiled_for,
    inline,
    inline_no_refcount,
    make_readonly_array_type,
)
from contra_db.jit.simd_intrinsics import call_address, get_row_pointer, prefetch
from contra_db.jit.simd_types import WIDTH
from contra_db.measures import Metric
from contra_db.measures.kernels import (
    call_distance,
    get_bound_address,
    get_distance_address,
    get_refined_bound_address,
    make_track_view,
    pack_settings,
    unpack_settings,
)
from contra_db.measures.kernels.envelope import ENVELOPE_SIZE, compute_bbox_lower_bound
from contra_db.measures.kernels.track_view import KernelSettings, TrackView
from contra_db.measures.point_batch import PAIR_LIMIT, PointBatch, check_pair_size

# Costs are in pairs of points compared.
_MAIN_THREAD_BUDGET = 1_000_000  # a search that costs more restarts on the thread pool
_BOUND_COST = 50
_REFINED_BOUND_SPEEDUP = 4  # relative to computing the distance
# The status of a search. A status of 0 or more is the position of a trip that is too long to compare.
_COMPLETE, _OVER_BUDGET = -1, -2


class KernelFunctions(NamedTuple):
    """The addresses of a measure's compiled functions, and the settings that they take."""

    distance: int
    bound: int
    refined_bound: int  # 0 if the measure has none
    settings: KernelSettings


class EnvelopeQueries(NamedTuple):
    values: Floats  # this and `offsets` are those of `PointBatch`
    offsets: Ints
    rows: Ints
    envelopes: Envelopes
    excluded: Ints
    excluded_through: Ints


class SearchParameters(NamedTuple):
    k: int
    limits: Floats  # by query; the search lowers them
    mask: Flags  # empty if all trips are searched
    worker: int  # threads that share a query each search one of `worker_count` subsets of the trips
    worker_count: int
    budget: float


@dataclass(init=False)
class EnvelopeIndex:
    """The `SearchIndex` of every measure except Contra."""

    metric: Metric
    prepared: PointBatch
    tree: EnvelopeTree
    distance_count: int  # distances computed so far; concurrent updates can be lost

    def __init__(self, metric: Metric, prepared: PointBatch, block_offsets: Ints, id_ranks: Ints) -> None:
        self.metric, self.prepared, self.distance_count = metric, prepared, 0
        self.tree = build_tree(metric, prepared, block_offsets, id_ranks)

    def find_neighbors(
        self,
        queries: PointBatch,
        rows: Ints,
        *,
        k: int | None,
        within: float | Floats,
        excluded: Ints,
        mask: Flags | None,
        excluded_through: Ints | None,
    ) -> Neighbors:
        """Uses one thread, except that a single expensive query from the main thread uses all."""
        metric, trip_count, rows = self.metric, len(self.prepared), queries.validate_rows(rows)
        if not (trip_count and len(rows)):
            return Neighbors.concatenate([])
        addresses = get_distance_address(metric), get_bound_address(metric), get_refined_bound_address(metric)
        index = self.prepared.values, self.prepared.offsets, tuple(self.tree)
        exclusions = (
            np.full(len(rows), -1 if value is None else value, np.int64)
            for value in (excluded, excluded_through)
        )
        envelopes = compute_query_envelopes(metric, queries, rows)
        query_fields = queries.values, queries.offsets, rows, envelopes, *exclusions
        arguments = addresses, pack_settings(metric), *index, query_fields
        mask = np.empty(0, np.bool_) if mask is None else np.ascontiguousarray(mask, np.bool_)
        k, limits = min(k or trip_count, trip_count), np.full(len(rows), within, np.float64)

        def run_kernel(worker: int = 0, workers: int = 1, budget: float = math.inf) -> tuple[Neighbors, bool]:
            parameters = k, limits, mask, worker, workers, float(budget)
            neighbors, count, query, status = call_cancellable(_search_queries, *arguments, parameters)
            self.distance_count += count
            if status >= 0:
                check_pair_size(queries.count_points(rows[query]), self.prepared.count_points(status))
            return neighbors.sort_entries(self.tree.min_ranks), status == _COMPLETE

        neighbors, is_complete = run_kernel(budget=_MAIN_THREAD_BUDGET if is_main_thread() else math.inf)
        if is_complete:
            return neighbors
        if len(rows) > 1:
            return run_interruptible(run_kernel)[0]
        batches = map_ordered(
            lambda worker: run_kernel(worker, resolve_thread_count())[0], range(resolve_thread_count())
        )
        return Neighbors.concatenate(batches).sort_entries(self.tree.min_ranks).take(slice(k))

    def build_block_filter(self, block_offsets: Ints) -> EnvelopeFilter:
        return EnvelopeFilter(self.metric, merge_envelopes(self.tree.envelopes, block_offsets))

    @staticmethod
    def read_block_filter(metric: Metric, shard: StoredShard) -> EnvelopeFilter:
        return EnvelopeFilter.from_shard(metric, shard)


@inline
def _get_worker_range(start: int, end: int, turn: int, worker_count: int, query_size: int) -> tuple[int, int]:
    """Return the children of a node that the worker with this `turn` searches.

    A worker that gets all the near trips lowers the limit soonest, so nodes normally stay whole. They are
    split for a long query, where one node can be most of the work.
    """
    if query_size * query_size <= _MAIN_THREAD_BUDGET:
        return start, start if turn else end
    return start + (end - start) * turn // worker_count, start + (end - start) * (turn + 1) // worker_count


@inline_no_refcount
def _prefetch_children(tree: EnvelopeTree, inner_node: int) -> None:
    """Prefetch the first envelopes below a node. `inner_node` is negative for a trip, which has none."""
    if inner_node >= 0:
        start = tree.child_offsets[inner_node]
        for index in range(start, min(start + 8, tree.child_offsets[inner_node + 1])):
            for offset in range(0, ENVELOPE_SIZE, 2 * WIDTH):
                prefetch(get_row_pointer(tree.envelopes, tree.children[index]), offset)


@inline
def _prefetch_points(view: TrackView) -> None:
    """Prefetch a trip's first points, which then load while the rest of its block is bounded."""
    for axis in range(3):
        for offset in range(0, min(view.size, 64), WIDTH):
            prefetch(view.values, view.start + axis * view.stride + offset)


@inline
def _search_query(
    kernel: KernelFunctions,
    values: Floats,
    offsets: Ints,
    tree: EnvelopeTree,
    queries: EnvelopeQueries,
    query: int,
    parameters: SearchParameters,
    heap: top_k.Heap,
    counters: Ints,
) -> tuple[int, int]:
    """Fill `heap`, and return its size and the status. `counters` accumulates the cost and the distances.

    Nodes are visited in order of the difference between their box faces and the query's. That finds near
    trips early even under a measure whose lower bound is 0 for half the collection. In a regrouped tree the
    bounds are tighter than those faces, so nodes are visited by their bounds, after all pending trips.

    Threads that share a query share its entry of `limits`, which is valid for all whichever of them wrote it.
    """
    settings, limits, mask, trip_count = kernel.settings, parameters.limits, parameters.mask, len(offsets) - 1
    query_view = make_track_view(queries.values, queries.offsets, queries.rows[query])
    query_envelope, worker_count = get_row_pointer(queries.envelopes, query), parameters.worker_count
    excluded, excluded_through = queries.excluded[query], queries.excluded_through[query]
    frontier, heap_size = [(0.0, len(tree.envelopes) - 1, 0.0)], 0  # priority, node, lower bound
    candidates, bounds = np.empty(BLOCK_SIZE, np.int64), np.empty(BLOCK_SIZE)  # a node's unpruned children
    while frontier and not settings.cancel_flag[0]:
        _, node, bound = heapq.heappop(frontier)
        limit = limits[query]
        if top_k.can_prune(heap, heap_size, bound, tree.min_ranks[node], limit):
            continue
        if node < trip_count:
            view = make_track_view(values, offsets, node)
            if query_view.size * view.size >= PAIR_LIMIT:
                return heap_size, node
            if counters[0] + query_view.size * view.size > parameters.budget:
                return heap_size, _OVER_BUDGET
            counters[0] += query_view.size * view.size
            counters[1] += 1
            distance = call_distance(kernel.distance, query_view, view, settings, limit)
            if distance <= limit:
                heap_size = top_k.push_candidate(heap, heap_size, distance, node)
                if heap_size == parameters.k:
                    limits[query] = min(limits[query], heap.distances[0])
            continue
        start, end = tree.child_offsets[node - trip_count], tree.child_offsets[node - trip_count + 1]
        if frontier:
            _prefetch_children(tree, frontier[0][1] - trip_count)
        if worker_count > 1 and tree.split_range[0] <= node < tree.split_range[1]:
            turn = (node + parameters.worker) % worker_count
            start, end = _get_worker_range(start, end, turn, worker_count, query_view.size)
        _prefetch_children(tree, node - trip_count)
        count = 0
        for index in range(start, end):
            child = tree.children[index]
            if child == excluded or (excluded_through >= 0 and tree.max_positions[child] <= excluded_through):
                continue
            if child < trip_count and len(mask) and not mask[child]:
                continue
            envelope = get_row_pointer(tree.envelopes, child)
            bound = call_address(kernel.bound, (query_envelope, envelope, settings, limit))
            counters[0] += _BOUND_COST
            if not top_k.can_prune(heap, heap_size, bound, tree.min_ranks[child], limit):
                candidates[count], bounds[count], count = child, bound, count + 1
                if kernel.refined_bound and child < trip_count:
                    _prefetch_points(make_track_view(values, offsets, child))
        for index in range(count):
            child, bound = candidates[index], bounds[index]
            envelope = get_row_pointer(tree.envelopes, child)
            if kernel.refined_bound and child < trip_count and limit < math.inf:
                view = make_track_view(values, offsets, child)
                if query_view.size * view.size < PAIR_LIMIT:
                    counters[0] += query_view.size * view.size // _REFINED_BOUND_SPEEDUP
                    if counters[0] > parameters.budget:
                        return heap_size, _OVER_BUDGET
                    arguments = query_view, view, query_envelope, envelope, settings, limit
                    bound = max(bound, call_address(kernel.refined_bound, arguments))
            if bound <= limit:
                priority = compute_bbox_lower_bound(query_envelope, envelope)
                if tree.is_regrouped:
                    priority = -1 / (1 + bound) if child < trip_count else bound
                heapq.heappush(frontier, (priority, child, bound))
    return heap_size, _COMPLETE


# Plain tuples, because numba would compile again for a named tuple whose arrays are read-only.
_TREE_TYPE = types.Tuple([ENVELOPES_TYPE, *[INTS] * 5, types.boolean])
_QUERIES_TYPE = types.Tuple([FLOAT_MATRIX, INTS, INTS, ENVELOPES_TYPE, INTS, INTS])
_INT, _MASK_TYPE = types.int64, make_readonly_array_type(types.boolean)
_PARAMETERS_TYPE = types.Tuple([_INT, types.float64[::1], _MASK_TYPE, _INT, _INT, types.float64])
_ADDRESSES_TYPE = types.UniTuple(_INT, 3)


@compiled_for(
    CANCEL_FLAG, _ADDRESSES_TYPE, FLOATS, FLOAT_MATRIX, INTS, _TREE_TYPE, _QUERIES_TYPE, _PARAMETERS_TYPE
)
def _search_queries(
    cancel_flag: CancelFlag,
    addresses: tuple[int, int, int],
    packed: Floats,
    values: Floats,
    offsets: Ints,
    tree_fields: tuple,
    query_fields: tuple,
    parameter_fields: tuple,
) -> tuple[Neighbors, int, int, int]:
    """Return the neighbors, the number of distances computed, the last query searched and its status."""
    kernel = KernelFunctions(*addresses, unpack_settings(packed, cancel_flag))
    tree, queries = EnvelopeTree(*tree_fields), EnvelopeQueries(*query_fields)
    parameters, counters = SearchParameters(*parameter_fields), np.zeros(2, np.int64)
    heap, results = top_k.make_heap(parameters.k, tree.min_ranks), top_k.make_result_list()
    query, status = 0, _COMPLETE
    for query in range(len(queries.rows)):
        size, status = _search_query(
            kernel, values, offsets, tree, queries, query, parameters, heap, counters
        )
        if status != _COMPLETE:
            break
        top_k.append_results(heap, size, query, results)
    return top_k.to_neighbors(results), counters[1], query, status
