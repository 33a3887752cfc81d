"""A small C library for kernels to call."""

import ctypes
import subprocess
from ctypes import POINTER, c_bool, c_char, c_char_p, c_double, c_float, c_int, c_int8, c_long, c_uint16, c_void_p

SOURCE = """
#include <pthread.h>
#include <stdbool.h>
#include <string.h>
#include <unistd.h>
static long calls;
static double *kept;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
long count(void) { return __atomic_add_fetch(&calls, 1, __ATOMIC_SEQ_CST); }
long reset(void) { return __atomic_exchange_n(&calls, 0, __ATOMIC_SEQ_CST); }
double shifted(double x) { return x + SHIFT; }
double total(const double *x, long n) { double s = 0; for (long i = 0; i < n; i++) s += x[i] * (i + 1); return s; }
void add(double *to, const double *from, long n) { for (long i = 0; i < n; i++) to[i] += from[i]; }
void keep(double *x) { kept = x; }
double bump(void) { return ++*kept; }
double *same(double *x) { return x; }
signed char small(signed char x) { return x - 1; }
unsigned short wide(unsigned short x) { return x + 1; }
float single(float x) { return x; }
bool negate(bool x) { return !x; }
int letters(char c, const char *text) { return c * 1000 + (text ? strlen(text) : -1); }
void lock(void) { pthread_mutex_lock(&mutex); }
void unlock(void) { pthread_mutex_unlock(&mutex); }
long thread(void) { usleep(1000); return (long)pthread_self(); }
"""
TYPES = {
    **dict.fromkeys(("count", "reset", "thread"), (c_long,)),
    **dict.fromkeys(("lock", "unlock"), (None,)),
    "shifted": (c_double, c_double),
    "total": (c_double, c_void_p, c_long),
    "add": (None, POINTER(c_double), c_void_p, c_long),
    "keep": (None, c_void_p),
    "bump": (c_double,),
    "same": (c_void_p, c_void_p),
    "small": (c_int8, c_int8),
    "wide": (c_uint16, c_uint16),
    "single": (c_float, c_float),
    "negate": (c_bool, c_bool),
    "letters": (c_int, c_char, c_char_p),
}


def build(path, shift=1):
    command = ["cc", "-O1", "-shared", "-fPIC", f"-DSHIFT={shift}", "-xc", "-", "-o", path]
    subprocess.run(command, input=SOURCE, text=True, check=True)
    return path


def load(path):
    library = ctypes.CDLL(path)
    for name, (restype, *argtypes) in TYPES.items():
        function = getattr(library, name)
        function.restype, function.argtypes = restype, argtypes
    return library
