/* Hopper's kernels take tensor maps. They are encoded for each launch, from its other arguments. */

static void encode_map(CUtensorMap *map, char *start, void *anywhere, int rank, const int64_t *sizes,
    const int64_t *strides, const cuuint32_t *box) {
    cuuint64_t extents[5], steps[5];
    bool is_empty = false; /* CUDA refuses a size of 0. Nothing is copied then, so any tensor will do. */
    for (int axis = 0; axis < rank; axis++)
        is_empty |= !tilewrightCheck(sizes[axis], 0, INT32_MAX, "a size of a tensor map");
    for (int axis = 0; axis < rank; axis++) {
        extents[axis] = is_empty ? 1 : sizes[axis];
        steps[axis] = is_empty || axis == rank - 1 ? 16 : strides[axis];
    }
    TRY(cuTensorMapEncodeTiled(map, CU_TENSOR_MAP_DATA_TYPE_UINT16, rank, is_empty ? anywhere : start, extents,
        steps, box, (cuuint32_t[]){1, 1, 1, 1, 1}, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
        CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
}

@map_encoders@
