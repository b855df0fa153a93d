// Prints the bytes a second that some threads can read from memory: the limit of decode on the CPU.
// usage: bandwidth THREADS
#include <omp.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

// Far more than a cache holds. A core reads faster when it follows several streams.
enum { WORDS = 1 << 25, STREAMS = 4, RUNS = 9 };

int main(int argc, char **argv) {
  omp_set_num_threads(argc > 1 ? atoi(argv[1]) : 1);
  uint64_t *words = malloc(sizeof(uint64_t) * WORDS * STREAMS), sum = 0;
  for (long i = 0; i < WORDS * STREAMS; i++) words[i] = i;
  double least = 1e9;
  for (int run = 0; run < RUNS; run++) {
    double start = omp_get_wtime();
#pragma omp parallel for reduction(+ : sum)
    for (long i = 0; i < WORDS; i++)
      for (long stream = 0; stream < STREAMS; stream++) sum += words[stream * WORDS + i];
    double seconds = omp_get_wtime() - start;
    if (seconds < least) least = seconds;
  }
  printf("%.0f\n", sizeof(uint64_t) * WORDS * STREAMS / least);
  return sum == 0;
}
