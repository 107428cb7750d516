/* Whether this processor has a feature, by LLVM's name for it. */

#ifdef __x86_64__
#include <cpuid.h>

static bool has_bit(unsigned leaf, unsigned subleaf, int word, int bit) {
    unsigned words[4];
    return __get_cpuid_count(leaf, subleaf, words, words + 1, words + 2, words + 3) && words[word] >> bit & 1;
}

/* The builtin also knows whether the system saves the wide registers. Not every compiler's knows the rest. */
#define HAS_sse2 has_bit(1, 0, 3, 26)
#define HAS_sse3 has_bit(1, 0, 2, 0)
#define HAS_ssse3 has_bit(1, 0, 2, 9)
#define HAS_sse4_1 has_bit(1, 0, 2, 19)
#define HAS_sse4_2 has_bit(1, 0, 2, 20)
#define HAS_popcnt has_bit(1, 0, 2, 23)
#define HAS_avx __builtin_cpu_supports("avx")
#define HAS_avx2 __builtin_cpu_supports("avx2")
#define HAS_avx512f __builtin_cpu_supports("avx512f")
#define HAS_fma has_bit(1, 0, 2, 12)
#define HAS_movbe has_bit(1, 0, 2, 22)
#define HAS_f16c has_bit(1, 0, 2, 29)
#define HAS_bmi has_bit(7, 0, 1, 3)
#define HAS_bmi2 has_bit(7, 0, 1, 8)
#define HAS_avx512dq has_bit(7, 0, 1, 17)
#define HAS_avx512cd has_bit(7, 0, 1, 28)
#define HAS_avx512bw has_bit(7, 0, 1, 30)
#define HAS_avx512vl has_bit(7, 0, 1, 31)
#define HAS_avx512vnni has_bit(7, 0, 2, 11)
#define HAS_avxvnni has_bit(7, 1, 0, 4)
#define HAS_avx512bf16 has_bit(7, 1, 0, 5)
#define HAS_amx_bf16 has_bit(7, 0, 3, 22)
#define HAS_amx_int8 has_bit(7, 0, 3, 25)
/* Linux wants to be asked for the tiles' registers: arch_prctl(ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA). */
#define HAS_amx_tile (has_bit(7, 0, 3, 24) && !syscall(158, 0x1023L, 18L))
#define HAS_lzcnt has_bit(0x80000001, 0, 2, 5)
#else
#include <sys/auxv.h>
#define HAS_neon (getauxval(AT_HWCAP) & HWCAP_ASIMD)
#define HAS_dotprod (getauxval(AT_HWCAP) & HWCAP_ASIMDDP)
#define HAS_i8mm (getauxval(AT_HWCAP2) & HWCAP2_I8MM)
#define HAS_bf16 (getauxval(AT_HWCAP2) & HWCAP2_BF16)
#endif
