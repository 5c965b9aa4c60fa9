package main

import (
	"context"
	"fmt"
	"math"
	"math/cmplx"

	"github.com/troupe/troupe/collectives/grid"
)

var ftClasses = map[string]struct {
	nx, ny, nz int
	checksums  []complex128 // one for each step
}{
	"S": {64, 64, 64, []complex128{
		554.6087004964 + 484.5363331978i, 554.6385409189 + 486.5304269511i, 554.6148406171 + 488.3910722336i,
		554.5423607415 + 490.1273169046i, 554.4255039624 + 491.7475857993i, 554.2683411902 + 493.2597244941i,
	}},
	"W": {128, 128, 32, []complex128{
		567.3612178944 + 529.3246849175i, 563.1436885271 + 528.2149986629i, 559.4024089970 + 527.0996558037i,
		556.0698047020 + 526.0027904925i, 553.0898991250 + 524.9400845633i, 550.4159734538 + 523.9212247086i,
	}},
	"A": {256, 256, 128, []complex128{
		504.6735008193 + 511.4047905510i, 505.9412319734 + 509.8809666433i, 506.9376896287 + 509.8144042213i,
		507.7892868474 + 510.1336130759i, 508.5233095391 + 510.4914655194i, 509.1487099959 + 510.7917842803i,
	}},
	"B": {512, 256, 256, []complex128{
		517.7643571579 + 507.7803458597i, 515.4521291263 + 508.8249431599i, 514.6409228649 + 509.6208912659i,
		514.2378756213 + 510.1023387619i, 513.9626667737 + 510.3976610617i, 513.7423460082 + 510.5948019802i,
		513.5547056878 + 510.7404165783i, 513.3910925466 + 510.8576573661i, 513.2470705390 + 510.9577278523i,
		513.1197729984 + 511.0460304483i, 513.0070319283 + 511.1252433800i, 512.9070537032 + 511.1968077718i,
		512.8182883502 + 511.2616233064i, 512.7393733383 + 511.3203605551i, 512.6691062020 + 511.3735928093i,
		512.6064276004 + 511.4218460548i, 512.5504076570 + 511.4656139760i, 512.5002331720 + 511.5053595966i,
		512.4551951846 + 511.5415130407i, 512.4146770029 + 511.5744692211i,
	}},
}

// ft solves a diffusion equation in Fourier space, and transforms back at each step. A transform needs
// whole lines on one rank, so the field is copied between two layouts.
func ft(r *rank, class string) (string, error) {
	p := ftClasses[class]
	f := field{rank: r, nx: p.nx, ny: p.ny, nz: p.nz}
	shape := []int{p.nz, p.ny, p.nx}
	var err error
	if f.byZ, err = grid.New[complex128](r.ctx, r.Comm, shape, grid.Ranks(0, 1, 1)); err != nil {
		return "", err
	}
	if f.byY, err = grid.New[complex128](r.ctx, r.Comm, shape, grid.Ranks(1, 0, 1)); err != nil {
		return "", err
	}
	spectrum := f.byY.Like()
	for _, a := range []volume{f.byZ, f.byY, spectrum} {
		clear(a.Data()) // the system hands out pages when they are first written, and that is not to be timed
	}

	checksums := make([]complex128, len(p.checksums))
	err = r.timed(func() error {
		f.randomize()
		f.transformXY(forward)
		if err := f.copy(spectrum, f.byZ); err != nil {
			return err
		}
		f.transformZ(spectrum, forward)
		for step := range checksums {
			f.diffuse(spectrum, float64(step+1))
			f.transformZ(f.byY, backward)
			if err := f.copy(f.byZ, f.byY); err != nil {
				return err
			}
			f.transformXY(backward)
			checksums[step] = f.checksum()
		}
		return sum(r, checksums)
	})
	if err != nil {
		return "", err
	}
	for step, want := range p.checksums {
		if got := checksums[step]; !(cmplx.Abs((got-want)/want) <= 1e-12) {
			return "", fmt.Errorf("the checksum of step %d is %.10f, and NASA's is %.10f", step+1, got, want)
		}
	}
	return fmt.Sprintf("checksum %.10f", checksums[len(checksums)-1]), nil
}

type volume = *grid.Array[complex128]

// A field is indexed by z, y and x, and has two layouts.
type field struct {
	*rank
	nx, ny, nz int
	byZ, byY   volume // cut along that dimension alone
}

func (f *field) copy(dst, src volume) error {
	return f.call(func(ctx context.Context) error { return grid.Copy(ctx, dst, src) })
}

func (f *field) randomize() {
	z0, _ := f.byZ.Owned(0)
	numbers, cells := seedPi.after(2*z0*f.ny*f.nx), f.byZ.Data()
	for i := range cells {
		re := numbers.next()
		cells[i] = complex(re, numbers.next())
	}
}

func (f *field) transformXY(sign float64) {
	alongX, alongY := newFFT(f.nx, sign), newFFT(f.ny, sign)
	for cells := f.byZ.Data(); len(cells) > 0; cells = cells[f.ny*f.nx:] {
		alongX.transform(cells, 1, f.ny, f.nx)
		alongY.transform(cells, f.nx, f.nx, 1)
	}
}

func (f *field) transformZ(a volume, sign float64) {
	lines := len(a.Data()) / f.nz
	newFFT(f.nz, sign).transform(a.Data(), lines, lines, 1)
}

// diffuse sets byY to what the spectrum has become at time t.
func (f *field) diffuse(spectrum volume, t float64) {
	const alpha = 1e-6
	decay := func(n int) []float64 {
		factors := make([]float64, n)
		for i := range factors {
			wave := float64(min(i, n-i))
			factors[i] = math.Exp(-4 * alpha * math.Pi * math.Pi * wave * wave * t)
		}
		return factors
	}
	y0, y1 := spectrum.Owned(1)
	alongX, alongY := decay(f.nx), decay(f.ny)[y0:y1]
	dst, src := f.byY.Data(), spectrum.Data()
	for _, fz := range decay(f.nz) {
		for _, fy := range alongY {
			for x, fx := range alongX {
				factor := fz * fy * fx
				dst[x] = complex(factor*real(src[x]), factor*imag(src[x]))
			}
			dst, src = dst[f.nx:], src[f.nx:]
		}
	}
}

// checksum adds up this rank's share of 1,024 cells, and scales it as the transforms did not.
func (f *field) checksum() (total complex128) {
	z0, z1 := f.byZ.Owned(0)
	for j := 1; j <= 1024; j++ {
		if z := 5 * j % f.nz; z0 <= z && z < z1 {
			total += f.byZ.Data()[f.byZ.Index(z, 3*j%f.ny, j%f.nx)]
		}
	}
	return total / complex(float64(f.nx*f.ny*f.nz), 0)
}
