"""The generators for CPUs."""

from typing import Any

from tilewright.ir.dialects.graph import Packing
from tilewright.kernels.cpu.attention import generate_attention, schedule_attention
from tilewright.kernels.cpu.cached_attention import generate_cached_attention, schedule_cached_attention
from tilewright.kernels.cpu.contraction import generate_contraction
from tilewright.kernels.cpu.contraction_schedule import predicted_cycles, schedule_contraction
from tilewright.kernels.cpu.forest import generate_forest, schedule_forest
from tilewright.kernels.cpu.fourier import generate_fourier, schedule_fourier
from tilewright.kernels.cpu.pointwise import generate_pointwise, schedule_pointwise
from tilewright.kernels.cpu.reduction import generate_reduction, schedule_reduction
from tilewright.kernels.cpu.row_products import generate_row_product, is_row_product, schedule_row_product
from tilewright.kernels.cpu.scans import generate_scan, is_row_scan, schedule_scan
from tilewright.kernels.cpu.sorting import generate_sort, schedule_sort
from tilewright.kernels.cpu.window import generate_window, is_window, schedule_window
from tilewright.kernels.cpu.winograd import generate_winograd
from tilewright.kernels.cpu.winograd_schedule import predicted_winograd_cycles, schedule_winograd
from tilewright.kernels.generators import ELEMENT_KINDS, Generator, Generators


def _panels(schedule: Any) -> Packing:
    return Packing(schedule.tile.columns, schedule.tile.interleave, schedule.tile.multiple)


GENERATORS: Generators = {
    **dict.fromkeys(ELEMENT_KINDS, (Generator("elements", schedule_pointwise, generate_pointwise),)),
    "scan": [
        Generator("shifts", schedule_scan, generate_scan, suits=is_row_scan),
        Generator("elements", schedule_pointwise, generate_pointwise),
    ],
    "sort": [Generator("radix", schedule_sort, generate_sort)],
    "fourier": [Generator("stockham", schedule_fourier, generate_fourier)],
    "reduce": [
        Generator("windows", schedule_window, generate_window, suits=is_window),
        Generator("rows", schedule_reduction, generate_reduction),
    ],
    "contract": [
        Generator("few rows", schedule_row_product, generate_row_product, suits=is_row_product),
        Generator("panels", schedule_contraction, generate_contraction, predicted_cycles, packing=_panels),
    ],
    "winograd": [
        Generator(
            "winograd", schedule_winograd, generate_winograd, predicted_winograd_cycles, packing=_panels
        )
    ],
    "attend": [Generator("online softmax", schedule_attention, generate_attention)],
    "attend_to_cache": [Generator("shared keys", schedule_cached_attention, generate_cached_attention)],
    "forest": [Generator("walks", schedule_forest, generate_forest)],
}
