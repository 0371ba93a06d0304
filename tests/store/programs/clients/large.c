/* Makes a library large. Byte N of `table` is `FILL + N / 2^20`, and nothing else reads it. */
#define TEXT(value) #value
#define TABLE(fill)                                                                        \
    ".pushsection .rodata\n.balign 65536\n.hidden table\ntable:\n.set value, " TEXT(fill) "\n" \
    ".rept 24\n.fill 1 << 20, 1, value\n.set value, value + 1\n.endr\n.popsection"
__asm__(TABLE(FILL));
extern const unsigned char table[] __attribute__((visibility("hidden")));

int peek(long at) { return table[at]; }
const void *address_of(long at) { return table + at; }
