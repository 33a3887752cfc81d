// Finds the C functions that the kernel calls, as ctypes found them. Their libraries stay loaded.

static int find_imports(void) {
    static bool are_found;
    if (__atomic_load_n(&are_found, __ATOMIC_ACQUIRE)) return STATUS_OK;
    for (const Import *import = imports; import < imports + LENGTH(imports); import++) {
        void *library = dlopen(*import->library ? import->library : NULL, RTLD_NOW), *unset = NULL;
        void *function = library ? dlsym(library, import->name) : NULL;
        if (!function) {
            const char *reason = dlerror();
            return fail("OSError", "%s calls %s, which cannot be found: %s", NAME, import->name, reason ? reason : "");
        }
        __atomic_compare_exchange_n(import->slot, &unset, function, false, __ATOMIC_RELEASE, __ATOMIC_ACQUIRE);
    }
    __atomic_store_n(&are_found, true, __ATOMIC_RELEASE);
    return STATUS_OK;
}
