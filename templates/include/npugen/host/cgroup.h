/* The limits of the control groups that this process is in, under cgroup v1 or v2.

   A group is also bound by those above it. `root` is where the system's files are, so "". */
#ifndef NPUGEN_HOST_CGROUP_H
#define NPUGEN_HOST_CGROUP_H

#include <limits.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* One group's limit, from the files in its folder, or infinity. */
typedef double (*npg_limit_reader)(const char *folder);

static inline FILE *npg_open_in(const char *folder, const char *name) {
    char path[PATH_MAX];
    bool fits = snprintf(path, sizeof path, "%s/%s", folder, name) < (int)sizeof path;
    return fits ? fopen(path, "re") : NULL;
}

/* One of a file's first two numbers. The "max" and -1 that stand for no limit give infinity. */
static inline double npg_read_limit(const char *folder, const char *name, int position) {
    long long numbers[2] = {0, 0};
    FILE *file = npg_open_in(folder, name);
    if (!file) return INFINITY;
    int count = fscanf(file, "%lld %lld", &numbers[0], &numbers[1]);
    fclose(file);
    return position < count && numbers[position] > 0 ? (double)numbers[position] : INFINITY;
}

static inline bool npg_lists(const char *names, const char *name) {
    for (size_t length; *names; names += length + (names[length] == ',')) {
        length = strcspn(names, ",");
        if (length == strlen(name) && !strncmp(names, name, length)) return true;
    }
    return false;
}

/* Finds the process's group in the v1 hierarchy with this controller, or for NULL in v2's. */
static inline bool npg_find_group(const char *root, const char *controller, char *group) {
    FILE *file = npg_open_in(root, "proc/self/cgroup");
    bool found = false;
    for (char line[PATH_MAX]; file && !found && fgets(line, sizeof line, file);) {
        char *rest = line;
        strsep(&rest, ":");
        const char *controllers = strsep(&rest, ":");
        found = rest && (controller ? npg_lists(controllers, controller) : !*controllers);
        if (found) strcpy(group, strsep(&rest, "\n"));
    }
    if (file) fclose(file);
    return found;
}

/* In the table of mounts, a space or a backslash stands as `\040` or `\134`. */
static inline char *npg_unescape(char *path) {
    for (char *at = path; (at = strchr(at, '\\')) && strspn(at + 1, "01234567") >= 3; at++) {
        *at = (char)((at[1] - '0') << 6 | (at[2] - '0') << 3 | (at[3] - '0'));
        memmove(at + 1, at + 4, strlen(at + 4) + 1);
    }
    return path;
}

/* The least limit from a group up to `top`, the highest group that the mount shows. */
static inline double npg_least_limit(const char *root, const char *mount, const char *top,
                                     const char *group, npg_limit_reader read) {
    size_t shared = strcmp(top, "/") ? strlen(top) : 0;
    if (strncmp(group, top, shared) || (group[shared] && group[shared] != '/')) return INFINITY;
    char folder[3 * PATH_MAX];
    snprintf(folder, sizeof folder, "%s%s%s", root, mount, group + shared);
    double least = INFINITY;
    for (char *below = folder + strlen(root) + strlen(mount), *end = below; end;) {
        double limit = read(folder);
        if (limit < least) least = limit;
        if ((end = strrchr(below, '/'))) *end = 0;
    }
    return least;
}

static inline double npg_cgroup_limit(const char *root, const char *controller,
                                      npg_limit_reader read) {
    FILE *mounts = npg_open_in(root, "proc/self/mountinfo");
    if (!mounts) return INFINITY;
    double least = INFINITY;
    char *line = NULL, group[PATH_MAX];
    for (size_t room = 0; getline(&line, &room, mounts) > 0;) {
        /* ID PARENT DEVICE TOP MOUNT OPTIONS... - TYPE SOURCE CONTROLLERS */
        char *front = line, *back = strstr(line, " - cgroup"), *head[5], *tail[3];
        if (!back) continue;
        back += strlen(" - ");
        for (int k = 0; k < 3; k++) tail[k] = strsep(&back, " \n");
        for (int k = 0; k < 5; k++) head[k] = strsep(&front, " ");
        bool is_v2 = !strcmp(tail[0], "cgroup2");
        if (!head[4] || !tail[2] || !(is_v2 || npg_lists(tail[2], controller))) continue;
        if (!npg_find_group(root, is_v2 ? NULL : controller, group)) continue;
        double limit =
            npg_least_limit(root, npg_unescape(head[4]), npg_unescape(head[3]), group, read);
        if (limit < least) least = limit;
    }
    free(line);
    fclose(mounts);
    return least;
}

static inline double npg_read_cores(const char *folder) {
    double quota = npg_read_limit(folder, "cpu.max", 0);
    if (quota < INFINITY) return quota / npg_read_limit(folder, "cpu.max", 1);
    quota = npg_read_limit(folder, "cpu.cfs_quota_us", 0);
    return quota < INFINITY ? quota / npg_read_limit(folder, "cpu.cfs_period_us", 0) : quota;
}

static inline double npg_read_memory(const char *folder) {
    const char *names[] = {"memory.max", "memory.high", "memory.limit_in_bytes"};
    double least = INFINITY;
    for (int k = 0; k < 3; k++) {
        double limit = npg_read_limit(folder, names[k], 0);
        if (limit < least) least = limit;
    }
    return least;
}

/* How many cores' worth of time the process may take, or infinity. */
static inline double npg_core_quota(const char *root) {
    return npg_cgroup_limit(root, "cpu", npg_read_cores);
}

/* How many bytes it may take, or infinity. */
static inline double npg_memory_quota(const char *root) {
    return npg_cgroup_limit(root, "memory", npg_read_memory);
}

#endif
