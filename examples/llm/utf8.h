/* Telling UTF-8 from other bytes, whatever the locale. */
#ifndef EXAMPLES_LLM_UTF8_H
#define EXAMPLES_LLM_UTF8_H

#include <stddef.h>

/* The length of the character that a byte would begin, or 0 if it can begin none. */
static inline size_t utf8_announced_length(unsigned char first) {
    return first < 0x80 ? 1 : first < 0xc2 ? 0 : first < 0xe0 ? 2 : first < 0xf0 ? 3 : first < 0xf5 ? 4 : 0;
}

/* The length of the character at the start of size >= 1 bytes, or 0 if they begin with no valid one. */
static inline size_t utf8_length(const char *text, size_t size) {
    const unsigned char *bytes = (const unsigned char *)text;
    size_t length = utf8_announced_length(bytes[0]);
    if (length > size)
        return 0;
    /* The second byte's range rules out overlong forms, surrogates and what lies past U+10FFFF. */
    unsigned low = bytes[0] == 0xe0 ? 0xa0 : bytes[0] == 0xf0 ? 0x90 : 0x80;
    unsigned high = bytes[0] == 0xed ? 0x9f : bytes[0] == 0xf4 ? 0x8f : 0xbf;
    for (size_t i = 1; i < length; i++, low = 0x80, high = 0xbf)
        if (bytes[i] < low || bytes[i] > high)
            return 0;
    return length;
}

#endif
