// How a kernel that was compiled for the host reaches the stand-in that runs it.
#pragma once

struct ThreadLink {
  struct Index {
    unsigned x, y, z;
  };

  Index thread;
  Index block;
  void (*barrier)();
  int (*shuffle)(unsigned members, int value, int mask);
};
