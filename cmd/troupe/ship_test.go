//go:build unix

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"
)

func writeFiles(t *testing.T, dir string, namesAndTexts ...string) {
	t.Helper()
	for pair := range slices.Chunk(namesAndTexts, 2) {
		path := filepath.Join(dir, pair[0])
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		_ = os.Remove(path) // it may be read-only
		if err := os.WriteFile(path, []byte(pair[1]), 0o700); err != nil {
			t.Fatal(err)
		}
	}
}

func glob(t *testing.T, pattern string) []string {
	t.Helper()
	found, err := filepath.Glob(pattern)
	if err != nil {
		t.Fatal(err)
	}
	return found
}

func TestShippedProgramFindsItsFiles(t *testing.T) {
	t.Parallel()
	dir, outside, flags := t.TempDir(), writeFile(t, "far"), startSSHD(t)
	const odd = "in put/it's\n$x -*"
	writeFiles(t, dir, "my prog", "#!/bin/sh\n"+`echo "${0##*/} $(cat "$1" "${2#*=}" empty -)"; case $0$2 in */copies/*=./file) ;; *) exit 3;; esac`, odd, "near ", "empty", "")
	ship := func(copies int, want ...string) {
		t.Helper()
		p := troupe(t, slices.Concat([]string{"run", "-hosts", "alpha,alpha", "-ship", "-file", odd, "-file", outside, "-file", "empty"}, flags, []string{"./my prog", odd, "-x=" + outside})...)
		p.cmd.Dir, p.cmd.Stdin = dir, strings.NewReader(" typed")
		if expectLines(t, p.expect(0), want...); strings.Count(p.stderr.String(), "copying") != copies {
			t.Errorf("want %d copies in\n%s", copies, &p.stderr)
		}
	}
	ship(4, "my prog near far typed", "my prog near far")
	ship(0, "my prog near far typed", "my prog near far")
	writeFiles(t, dir, odd, "changed ")
	ship(1, "my prog changed far typed", "my prog changed far")
}

func TestShipMendsAndPrunesItsCopies(t *testing.T) {
	t.Parallel()
	dir, cache := t.TempDir(), t.TempDir()
	copies := cache + "/troupe/copies/"
	writeFiles(t, dir, "prog", "#!/bin/sh\necho whole\n")
	for hours := range 6 {
		old := copies + fmt.Sprintf("%064d", hours)
		writeFiles(t, old, "prog", "")
		then := time.Now().Add(-time.Duration(hours)*time.Hour - time.Minute)
		if err := os.Chtimes(old, then, then); err != nil {
			t.Fatal(err)
		}
	}
	writeFiles(t, copies, "mine/notes", "")
	if err := os.Chtimes(copies+"mine", time.Unix(1, 0), time.Unix(1, 0)); err != nil {
		t.Fatal(err)
	}
	ship := func() {
		t.Helper()
		expectLines(t, withHost(t, "export XDG_CACHE_HOME="+cache, "-ship", dir+"/prog").expect(0, "copying"), "whole")
	}
	ship()
	if old, all := glob(t, copies+"00000000*"), glob(t, copies+"*"); len(old) != 3 || !strings.HasSuffix(old[2], "2") || len(all) != 5 {
		t.Errorf("left %v", all)
	}
	for _, file := range glob(t, copies+"*/prog") {
		writeFiles(t, "/", file, "#!/bin/sh\necho half")
	}
	ship()
}

func TestCopyThatIsBrokenOffLeavesNoProcess(t *testing.T) {
	t.Parallel()
	for killed, sleep := range map[string]string{"shell": "0.02", "launcher": "$1"} {
		dir := t.TempDir()
		writeFiles(t, dir, "prog", "#!/bin/sh\n", "toucher", "")
		setUp := "export shell=$$ launcher=$PPID XDG_CACHE_HOME=" + t.TempDir() + ";" +
			replace(t, "sleep", "echo $PPID >>"+dir+"/toucher; exec sleep "+sleep) +
			replace(t, "head", "until [ -s "+dir+"/toucher ]; do :; done; kill -KILL $"+killed+"; cat >/dev/null")
		_ = withHost(t, setUp, "-ship", dir+"/prog").start().wait() // it fails either way
		expectGone(t, strings.Fields(string(must(os.ReadFile(dir + "/toucher"))))[:1])
	}
}

func TestCopyThatFailsIsNeverRun(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	writeFiles(t, dir, "prog", "#!/bin/sh\n"+strings.Repeat("touch "+dir+"/ran\n", 5000))
	for setUp, want := range map[string]string{
		replace(t, "head", `head "$@" | tr '!' '#'`):     "another hash",
		replace(t, "head", `read -r first; exit 1`):      "is its disk full",
		"export XDG_CACHE_HOME=" + dir + "/prog/folder;": "set XDG_CACHE_HOME",
	} {
		cache := t.TempDir()
		withHost(t, "export XDG_CACHE_HOME="+cache+";"+setUp, "-ship", dir+"/prog").expect(126, "node 0 on alpha", want)
		if left := slices.Concat(glob(t, cache+"/troupe/copies/*/*"), glob(t, dir+"/ran")); len(left) > 0 {
			t.Errorf("%s: found %v", want, left)
		}
	}
}

func TestHostOfAnotherKindIsRefused(t *testing.T) {
	t.Parallel()
	other := replace(t, "uname", `case $1 in -s) echo NetBSD;; -m) echo aarch64;; *) uname "$@";; esac`)
	withHost(t, other+"export XDG_CACHE_HOME="+t.TempDir(), "-ship", self, "arguments").expect(126, "built for "+runtime.GOOS+"/"+runtime.GOARCH, "GOOS=netbsd GOARCH=arm64")
}
