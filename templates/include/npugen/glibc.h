/* Lets a library that is linked against a new glibc load on 2.28.

   A function binds to its newest version unless told otherwise. Each of these has a first version
   that does all that npugen asks of it. */
#ifndef NPUGEN_GLIBC_H
#define NPUGEN_GLIBC_H

#include <stdint.h> /* Defines __GLIBC__. */

#if defined(__GLIBC__) && (defined(__x86_64__) || defined(__aarch64__))
#if defined(__x86_64__)
#define NPG_FIRST_GLIBC "GLIBC_2.2.5"
#define NPG_C99_GLIBC "GLIBC_2.7"
#else
#define NPG_FIRST_GLIBC "GLIBC_2.17"
#define NPG_C99_GLIBC "GLIBC_2.17"
#endif
#define NPG_FIRST_VERSION(name) __asm__(".symver " #name "," #name "@" NPG_FIRST_GLIBC);

NPG_FIRST_VERSION(dladdr)
NPG_FIRST_VERSION(dlopen)
NPG_FIRST_VERSION(dlsym)
NPG_FIRST_VERSION(fmod)
NPG_FIRST_VERSION(fmodf)
NPG_FIRST_VERSION(pow)
NPG_FIRST_VERSION(pthread_create)
NPG_FIRST_VERSION(pthread_detach)
NPG_FIRST_VERSION(pthread_getspecific)
NPG_FIRST_VERSION(pthread_key_create)
NPG_FIRST_VERSION(pthread_kill)
NPG_FIRST_VERSION(pthread_setspecific)
NPG_FIRST_VERSION(pthread_sigmask)

/* Since 2.38 the headers rename these, to versions that also read binary numbers. */
__asm__(".symver __isoc23_strtol,strtol@" NPG_FIRST_GLIBC);
__asm__(".symver __isoc23_fscanf,__isoc99_fscanf@" NPG_C99_GLIBC);
__asm__(".symver __isoc23_sscanf,__isoc99_sscanf@" NPG_C99_GLIBC);
#endif

#endif
