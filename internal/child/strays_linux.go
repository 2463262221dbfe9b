package child

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

const findsStrays = true

func descendantsOf(id int) (ids []int) {
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", id))
	for _, list := range lists {
		children, _ := os.ReadFile(list)
		for word := range strings.FieldsSeq(string(children)) {
			if child, err := strconv.Atoi(word); err == nil {
				ids = append(append(ids, child), descendantsOf(child)...)
			}
		}
	}
	return ids
}

// holdersOf lists the processes that have inherited the writing end of a pipe,
// and their descendants.
func holdersOf(pipe *os.File) (ids []int) {
	info, err := pipe.Stat()
	if err != nil {
		return nil
	}
	wanted := fmt.Sprintf("pipe:[%d]", info.Sys().(*syscall.Stat_t).Ino)
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		id, err := strconv.Atoi(entry.Name())
		for descriptor := 1; err == nil && descriptor <= 3; descriptor++ {
			path := fmt.Sprintf("/proc/%d/fd/%d", id, descriptor)
			if link, _ := os.Readlink(path); link == wanted && isForWriting(path) && id != os.Getpid() {
				ids = append(append(ids, id), descendantsOf(id)...)
				break
			}
		}
	}
	return ids
}

// Any child of the kit has the reading end, for a moment after its fork.
func isForWriting(descriptor string) bool {
	info, err := os.Lstat(descriptor)
	return err == nil && info.Mode()&0o200 != 0
}
