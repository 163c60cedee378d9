/* Preloaded into each peer: a large request gets the newest freed block that fits, as in npugen.

   glibc's settings alone do not achieve that. It pads an aligned request, so the block that the
   last call freed is too small for the next, and the heap grows into fresh pages. */
#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <stdint.h>

enum { SMALLEST = 32 << 10, BLOCKS = 64 };

void *__libc_malloc(size_t), *__libc_memalign(size_t, size_t), __libc_free(void *);

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static void *shelf[BLOCKS]; /* Oldest first. */
static int count;

static void lock(void) { pthread_mutex_lock(&mutex); }
static void unlock(void) { pthread_mutex_unlock(&mutex); }
__attribute__((constructor)) static void start(void) { pthread_atfork(lock, unlock, unlock); }

static void *remove_at(int at) {
    void *block = shelf[at];
    for (count--; at < count; at++) shelf[at] = shelf[at + 1];
    return block;
}

static void *take(size_t alignment, size_t size) {
    if (size < SMALLEST) return NULL;
    void *block = NULL;
    lock();
    for (int at = count - 1; at >= 0 && !block; at--) {
        size_t capacity = malloc_usable_size(shelf[at]);
        if (capacity >= size && capacity - size <= size / 4 && (uintptr_t)shelf[at] % alignment == 0)
            block = remove_at(at);
    }
    unlock();
    return block;
}

void *malloc(size_t size) { return take(1, size) ?: __libc_malloc(size); }

void *memalign(size_t alignment, size_t size) {
    return take(alignment ?: 1, size) ?: __libc_memalign(alignment, size);
}

void *aligned_alloc(size_t alignment, size_t size) { return memalign(alignment, size); }

int posix_memalign(void **block, size_t alignment, size_t size) {
    return (*block = memalign(alignment, size)) ? 0 : ENOMEM;
}

void free(void *block) {
    if (malloc_usable_size(block) >= SMALLEST) {
        lock();
        void *oldest = count == BLOCKS ? remove_at(0) : NULL;
        shelf[count++] = block;
        unlock();
        block = oldest;
    }
    __libc_free(block);
}

void empty_shelf(void) {
    lock();
    while (count) __libc_free(shelf[--count]);
    unlock();
}
