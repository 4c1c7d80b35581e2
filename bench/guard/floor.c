// The minimum system calls of a check: lists each directory in argv, and opens, reads and closes each file.
#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

int main(int argc, char **argv) {
  static char buffer[1 << 16];
  for (int index = 1; index < argc; index++) {
    DIR *directory = opendir(argv[index]);
    if (!directory) return 1;
    for (struct dirent *entry; (entry = readdir(directory));) {
      if (entry->d_name[0] == '.') continue;
      int fd = openat(dirfd(directory), entry->d_name, O_RDONLY);
      if (read(fd, buffer, sizeof buffer) <= 0) return 1;
      close(fd);
    }
    closedir(directory);
  }
}
