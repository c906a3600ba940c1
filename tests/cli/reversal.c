#include "tests/cli/reversal.h"

#include <ctype.h>
#include <string.h>

enum { LETTERS = 5, WORDS = 5 + 25 + 125 + 625, HELD_OUT_EVERY = 11 };

void write_reversal_data(void) {
    FILE *train = fopen("train.tsv", "w"), *dev = fopen("dev.tsv", "w");
    ck_assert(train && dev);
    for (int number = 1; number <= WORDS; number++) {
        char word[8] = "";
        size_t length = 0;
        for (int rest = number; rest; rest = (rest - 1) / LETTERS)
            word[length++] = (char)('a' + (rest - 1) % LETTERS);
        FILE *file = number % HELD_OUT_EVERY ? train : dev;
        (void)fprintf(file, "%s\t", word);
        while (length--) (void)fprintf(file, "%c%c", toupper(word[length]), length ? ' ' : '\n');
    }
    ck_assert(fclose(train) == 0 && fclose(dev) == 0);
}
