/* AMX's instructions in software, for processors without them. Like those, it flushes subnormal numbers. */
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef union { uint8_t u8[64]; int8_t s8[64]; uint16_t bf16[32]; uint32_t i32[16]; float f32[16]; } Row;
static _Thread_local Row tiles[8][16];
static _Thread_local int configured;

static Row *tile(uint8_t number)
{
    if (!configured || number > 7)
        abort();
    return tiles[number];
}

/* Only palette 1 with eight whole tiles is emulated. */
void amx_ldtilecfg(const uint8_t *given)
{
    uint8_t whole[64] = {1};
    for (int number = 0; number < 8; number++)
        whole[16 + 2 * number] = 64, whole[48 + number] = 16;
    configured = memcmp(given, whole, 64) == 0;
}

void amx_tilerelease(void) { configured = 0; }
void amx_tilezero(uint8_t number) { memset(tile(number), 0, sizeof tiles[0]); }

void amx_tileloadd64(uint8_t number, const char *from, int64_t pitch)
{
    for (int row = 0; row < 16; row++)
        memcpy(tile(number) + row, from + row * pitch, 64);
}

void amx_tileloaddt164(uint8_t number, const char *from, int64_t pitch) { amx_tileloadd64(number, from, pitch); }

void amx_tilestored64(uint8_t number, char *to, int64_t pitch)
{
    for (int row = 0; row < 16; row++)
        memcpy(to + row * pitch, tile(number) + row, 64);
}

static float flushed(float x) { return fpclassify(x) == FP_SUBNORMAL ? 0 : x; }

static float widened(uint16_t bits)
{
    return flushed((union { uint32_t bits; float value; }){(uint32_t)bits << 16}.value);
}

#define PRODUCT(name, group, statement) \
    void amx_##name(uint8_t sums, uint8_t left, uint8_t right) \
    { \
        Row *c = tile(sums), *a = tile(left), *b = tile(right); \
        if (sums == left || sums == right || left == right) \
            abort(); \
        for (int m = 0; m < 16; m++) \
            for (int k = 0; k < 16; k++) \
                for (int n = 0; n < 16; n++) \
                    for (int x = group * k, y = group * n; x < group * (k + 1); x++, y++) \
                        statement; \
    }

PRODUCT(tdpbusd, 4, c[m].i32[n] += a[m].u8[x] * b[k].s8[y])
PRODUCT(tdpbsud, 4, c[m].i32[n] += a[m].s8[x] * b[k].u8[y])
PRODUCT(tdpbf16ps, 2, c[m].f32[n] = flushed(fmaf(widened(a[m].bf16[x]), widened(b[k].bf16[y]), c[m].f32[n])))
