// delay-line MICROSECONDS NAMESPACE NAMESPACE
//
// Joins two network namespaces by a link that holds each packet for so long, for kernels without netem. Each namespace
// gets a TUN device named "line". It prints a line once they exist, and ends when its input is closed.
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <linux/if.h>
#include <linux/if_tun.h>
#include <poll.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

enum { SLOTS = 1024, PACKET_BYTES = 65536 };
static const int64_t SECOND = 1000000000;

// The packets that have left one end and not yet reached the other.
static struct direction {
  unsigned taken, passed;
  struct packet {
    int64_t due;
    ssize_t length;
    char bytes[PACKET_BYTES];
  } packets[SLOTS];
} directions[2];

static int64_t now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * SECOND + time.tv_nsec;
}

static int open_end(const char *namespace) {
  struct ifreq request = {.ifr_name = "line", .ifr_flags = IFF_TUN | IFF_NO_PI};
  if (setns(open(namespace, O_RDONLY), CLONE_NEWNET) < 0) err(1, "entering %s", namespace);
  int end = open("/dev/net/tun", O_RDWR | O_NONBLOCK);
  if (end < 0 || ioctl(end, TUNSETIFF, &request) < 0) err(1, "making a TUN device in %s", namespace);
  return end;
}

static int has_room(const struct direction *way) { return way->taken - way->passed < SLOTS; }

// Takes what has arrived, passes on what is due, and returns when the next packet is due.
static int64_t carry(struct direction *way, int from, int to, int64_t delay) {
  for (; has_room(way); way->taken++) {
    struct packet *packet = &way->packets[way->taken % SLOTS];
    if ((packet->length = read(from, packet->bytes, PACKET_BYTES)) < 0) break;
    packet->due = now() + delay;
  }
  for (; way->passed != way->taken; way->passed++) {
    struct packet *packet = &way->packets[way->passed % SLOTS];
    if (packet->due > now()) return packet->due;
    if (write(to, packet->bytes, packet->length) < 0) warn("dropping a packet");
  }
  return INT64_MAX;
}

int main(int count, char **arguments) {
  if (count != 4) errx(2, "usage: delay-line MICROSECONDS NAMESPACE NAMESPACE");
  int64_t delay = atoll(arguments[1]) * 1000;
  int ends[] = {open_end(arguments[2]), open_end(arguments[3])};
  prctl(PR_SET_TIMERSLACK, 1);
  puts("ready");
  fflush(stdout);
  for (;;) {
    struct pollfd watched[3] = {[2] = {STDIN_FILENO, POLLIN}};
    int64_t next = now() + SECOND;
    for (int side = 0; side < 2; side++) {
      int64_t due = carry(&directions[side], ends[side], ends[!side], delay);
      if (due < next) next = due;
      watched[side] = (struct pollfd){ends[side], has_room(&directions[side]) ? POLLIN : 0};
    }
    int64_t wait = next - now();
    if (wait < 0) wait = 0;
    ppoll(watched, 3, &(struct timespec){wait / SECOND, wait % SECOND}, NULL);
    if (watched[2].revents) return 0;
  }
}
