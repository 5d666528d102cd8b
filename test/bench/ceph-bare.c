/* The baseline of ceph.bench.ts: ceph-bare CONF POOL OPERATION COUNT THREADS prints calls per second. */
#include <pthread.h>
#include <rbd/librbd.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static rados_ioctx_t pool;
static const char *operation;
static int count;
static atomic_int next;

static void must(int result) {
  if (result >= 0) return;
  fprintf(stderr, "%s: %s\n", operation, strerror(-result));
  exit(1);
}

static void *work(void *unused) {
  rbd_image_options_t options;
  rbd_image_options_create(&options);
  rbd_image_options_set_uint64(options, RBD_IMAGE_OPTION_FEATURES, RBD_FEATURE_LAYERING);
  if (!strcmp(operation, "restore")) rbd_image_options_set_uint64(options, RBD_IMAGE_OPTION_CLONE_FORMAT, 2);
  for (int n; (n = next++) < count;) {
    char name[32], copy[32];
    sprintf(name, "bare-%d", n);
    sprintf(copy, "copy-%d", n);
    if (!strcmp(operation, "create")) must(rbd_create4(pool, name, 1 << 30, options));
    else if (!strcmp(operation, "restore")) must(rbd_clone3(pool, name, "snap", pool, copy, options));
    else if (!strcmp(operation, "delete")) must(rbd_remove(pool, copy));
    else {
      rbd_image_t image;
      must(rbd_open(pool, name, &image, NULL));
      must(rbd_snap_create(image, "snap"));
      must(rbd_close(image));
    }
  }
  return unused;
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
  if (argc != 6) return 2;
  operation = argv[3];
  count = atoi(argv[4]);
  int width = atoi(argv[5]);
  rados_t cluster;
  must(rados_create(&cluster, "admin"));
  must(rados_conf_read_file(cluster, argv[1]));
  must(rados_conf_set(cluster, "rbd_cache", "false"));
  must(rados_connect(cluster));
  must(rados_ioctx_create(cluster, argv[2], &pool));

  pthread_t threads[width];
  double start = now();
  for (int i = 0; i < width; i++) pthread_create(&threads[i], NULL, work, NULL);
  for (int i = 0; i < width; i++) pthread_join(threads[i], NULL);
  printf("%f\n", count / (now() - start));
}
