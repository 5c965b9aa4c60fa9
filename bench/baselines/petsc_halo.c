// Times halo exchanges on a DMDA, one line a case: NAME RANKS 0 MICROSECONDS.
//
//   petsc_halo dmda CASE...     DMLocalToLocal in place, which is what DMDA offers for it
//   petsc_halo ghosts CASE...   a PetscSF over the same DMDA's ghost points alone
//
// DMDA's own scatters also copy the owned points, and "ghosts" shows PETSc without that cost.
// Each rank has a tile with equal sides and a halo of 1, and the tiles lie in a line along the
// slowest dimension. The method is that of mpi_bench.c.
#include <petscdmda.h>
#include <petscsf.h>

enum { BATCHES = 5 };

static const struct halo_case {
  const char *name;
  PetscInt dims, side;
  int wrapped; // periodic in every dimension, with corners
} cases[] = {{"square", 2, 512, 0}, {"cube", 3, 128, 0}, {"square-wrapped", 2, 512, 1}, {"cube-wrapped", 3, 128, 1}};

typedef struct {
  DM da;
  Vec global, local;
  PetscSF ghosts; // or NULL
} Grid;

static PetscMPIInt rank, size;

static PetscErrorCode link_ghosts(Grid *g) {
  DMDALocalInfo t;
  ISLocalToGlobalMapping numbers;
  PetscLayout owners;
  PetscInt *leaves, *roots, count = 0, point = 0;
  PetscCall(DMDAGetLocalInfo(g->da, &t));
  PetscCall(PetscMalloc2(t.gxm * t.gym * t.gzm, &leaves, t.gxm * t.gym * t.gzm, &roots));
  for (PetscInt z = t.gzs; z < t.gzs + t.gzm; z++)
    for (PetscInt y = t.gys; y < t.gys + t.gym; y++)
      for (PetscInt x = t.gxs; x < t.gxs + t.gxm; x++, point++)
        if (x < t.xs || x >= t.xs + t.xm || y < t.ys || y >= t.ys + t.ym || z < t.zs || z >= t.zs + t.zm)
          leaves[count++] = point;
  PetscCall(DMGetLocalToGlobalMapping(g->da, &numbers));
  PetscCall(ISLocalToGlobalMappingApply(numbers, count, leaves, roots));
  PetscCall(VecGetLayout(g->global, &owners));
  PetscCall(PetscSFCreate(PETSC_COMM_WORLD, &g->ghosts));
  PetscCall(PetscSFSetGraphLayout(g->ghosts, owners, count, leaves, PETSC_COPY_VALUES, roots));
  PetscCall(PetscFree2(leaves, roots));
  return 0;
}

static PetscErrorCode create(Grid *g, const struct halo_case *c) {
  DMBoundaryType edge = c->wrapped ? DM_BOUNDARY_PERIODIC : DM_BOUNDARY_NONE;
  DMDAStencilType stencil = c->wrapped ? DMDA_STENCIL_BOX : DMDA_STENCIL_STAR;
  PetscInt n = c->side;
  if (c->dims == 2)
    PetscCall(DMDACreate2d(PETSC_COMM_WORLD, edge, edge, stencil, n, n * size, 1, size, 1, 1, NULL, NULL, &g->da));
  else
    PetscCall(DMDACreate3d(PETSC_COMM_WORLD, edge, edge, edge, stencil, n, n, n * size, 1, 1, size, 1, 1, NULL, NULL,
                           NULL, &g->da));
  PetscCall(DMSetUp(g->da));
  PetscCall(DMCreateGlobalVector(g->da, &g->global));
  PetscCall(DMCreateLocalVector(g->da, &g->local));
  PetscCall(VecSet(g->global, 1));
  PetscCall(VecSet(g->local, 1));
  return 0;
}

static PetscErrorCode exchange(Grid *g) {
  if (g->ghosts) {
    PetscCall(VecScatterBegin(g->ghosts, g->global, g->local, INSERT_VALUES, SCATTER_FORWARD));
    PetscCall(VecScatterEnd(g->ghosts, g->global, g->local, INSERT_VALUES, SCATTER_FORWARD));
  } else {
    PetscCall(DMLocalToLocalBegin(g->da, g->local, INSERT_VALUES, g->local));
    PetscCall(DMLocalToLocalEnd(g->da, g->local, INSERT_VALUES, g->local));
  }
  return 0;
}

static double batch(Grid *g, long steps) {
  MPI_Barrier(PETSC_COMM_WORLD);
  double start = MPI_Wtime();
  for (long i = 0; i < steps; i++) PetscCallAbort(PETSC_COMM_WORLD, exchange(g));
  double seconds = MPI_Wtime() - start;
  MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, PETSC_COMM_WORLD);
  return seconds;
}

static PetscErrorCode measure(const struct halo_case *c, int ghosts_alone) {
  Grid g = {0};
  PetscCall(create(&g, c));
  if (ghosts_alone) PetscCall(link_ghosts(&g));
  long steps = 1;
  batch(&g, steps); // sets up the scatter
  while (batch(&g, steps) < 0.1) steps *= 2;
  PetscReal seconds[BATCHES];
  for (int i = 0; i < BATCHES; i++) seconds[i] = batch(&g, steps);
  PetscCall(PetscSortReal(BATCHES, seconds));
  if (rank == 0) printf("%s %d 0 %.3f\n", c->name, size, seconds[BATCHES / 2] * 1e6 / steps);
  PetscCall(PetscSFDestroy(&g.ghosts));
  PetscCall(VecDestroy(&g.global));
  PetscCall(VecDestroy(&g.local));
  PetscCall(DMDestroy(&g.da));
  return 0;
}

int main(int argc, char **argv) {
  PetscCall(PetscInitialize(&argc, &argv, NULL, NULL));
  MPI_Comm_rank(PETSC_COMM_WORLD, &rank);
  MPI_Comm_size(PETSC_COMM_WORLD, &size);
  PetscCheck(argc > 2 && (strcmp(argv[1], "dmda") == 0 || strcmp(argv[1], "ghosts") == 0), PETSC_COMM_WORLD,
             PETSC_ERR_USER, "usage: petsc_halo dmda|ghosts CASE...");
  for (int i = 2; i < argc; i++)
    for (size_t j = 0; j < sizeof cases / sizeof *cases; j++)
      if (strcmp(argv[i], cases[j].name) == 0) PetscCall(measure(&cases[j], strcmp(argv[1], "ghosts") == 0));
  return PetscFinalize();
}
