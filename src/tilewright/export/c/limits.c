/* What this process may use: the machine's, or the least limit of its control group and of those above it. */

#include <sched.h>

static double read_number(const char *folder, const char *name, const char *format) {
    char path[2048];
    uint64_t number = 0;
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (file && fscanf(file, format, &number) != 1) number = 0;
    if (file) fclose(file);
    return (double)number;
}

/* Each gives a group's limit, by the files of version 2 or 1, or else 0. */

static double bytes_of_group(const char *folder) {
    return read_number(folder, "memory.max", "%" SCNu64) + read_number(folder, "memory.limit_in_bytes", "%" SCNu64);
}

static double cores_of_group(const char *folder) {
    double quota = read_number(folder, "cpu.max", "%" SCNu64) + read_number(folder, "cpu.cfs_quota_us", "%" SCNu64);
    double period =
        read_number(folder, "cpu.max", "%*s %" SCNu64) + read_number(folder, "cpu.cfs_period_us", "%" SCNu64);
    return period ? quota / period : 0; /* Version 1's "-1" for no quota is read as the largest number. */
}

static double least_limit(double least, const char *controller, double (*limit_of)(const char *folder)) {
    char line[1024], folder[sizeof line + 64];
    FILE *groups = fopen("/proc/self/cgroup", "re");
    while (groups && fgets(line, sizeof line, groups)) {
        bool is_v2 = !strncmp(line, "0::", 3), is_controlled = is_v2;
        char *group = strchr(line, '/');
        size_t length = strlen(controller);
        for (char *at = line; group && at < group; at += strcspn(at, ":,") + 1)
            is_controlled |= strcspn(at, ":,") == length && !strncmp(at, controller, length);
        if (!group || !is_controlled) continue;
        for (char *end = group + strcspn(group, "\n"); end; end = strrchr(group, '/')) {
            *end = '\0';
            snprintf(folder, sizeof folder, "/sys/fs/cgroup/%s%s", is_v2 ? "" : controller, group);
            double limit = limit_of(folder);
            if (limit > 0 && limit < least) least = limit;
        }
    }
    if (groups) fclose(groups);
    return least;
}

static size_t usable_bytes(void) {
    return (size_t)least_limit((double)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE), "memory", bytes_of_group);
}

/* Rounded down: threads that spin past a quota would get the whole process throttled. */
__attribute__((unused)) static int usable_cores(void) {
    cpu_set_t set;
    long all = sched_getaffinity(0, sizeof set, &set) ? sysconf(_SC_NPROCESSORS_ONLN) : CPU_COUNT(&set);
    double cores = least_limit((double)all, "cpu", cores_of_group);
    return cores < 1 ? 1 : (int)cores;
}
