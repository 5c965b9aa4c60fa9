package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

// gridLayouts are those of halos, and of the NAS kernels.
func gridLayouts() []layout {
	halos := []string{"square", "cube", "square-wrapped", "cube-wrapped"}
	twoProcesses := []string{"troupe", "run", "-nodes", "2"}
	petsc := func(name, transport, target string) side {
		return printer(name, target, []string{"petsc_halo"}, launch, transport, "2", "petsc_halo", name)
	}
	return []layout{
		{"halo1x2", "Halo exchange in one process, 2 ranks", 2, halos, []side{
			printer("troupe", "", []string{"grids"}, "grids"),
			petsc("dmda", "shm", "every case at least 1"),
			petsc("ghosts", "shm", "none"),
		}},
		{"halo2x2", "Halo exchange in two processes, 2 ranks", 2, halos, []side{
			printer("troupe", "", []string{"troupe", "grids"}, append(twoProcesses, "grids")...),
			petsc("dmda", "tcp", "every case at least 1"),
			petsc("ghosts", "tcp", "none"),
		}},
		{"npb", "The NAS kernels at class A in two processes, 2 ranks", 2, []string{"ep", "cg", "mg", "ft", "is"}, []side{
			{name: "troupe", needs: []string{"troupe", "npb"}, measure: kernels(twoProcesses)},
			{name: "one-process", target: "every case at least 0.87", needs: []string{"npb"}, measure: kernels(nil)},
		}},
	}
}

// kernels measures samples/npb, which fails unless its results are NASA's.
func kernels(launcher []string) func(context.Context, *workshop, []string) ([]sample, error) {
	return func(ctx context.Context, shop *workshop, cases []string) ([]sample, error) {
		output, err := shop.run(ctx, slices.Concat(launcher, []string{"npb", "-class", "A", "-ranks", "2"}, cases))
		if err != nil {
			return nil, err
		}
		var samples []sample
		for line := range strings.Lines(output) {
			var name string
			var seconds float64
			if _, err := fmt.Sscanf(line, "%s class A ranks 2 seconds %f", &name, &seconds); err != nil {
				return nil, fmt.Errorf("want a kernel's time, got %q", line)
			}
			samples = append(samples, sample{label: name, microseconds: 1e6 * seconds})
		}
		return samples, nil
	}
}
