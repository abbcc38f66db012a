// The threads that share one reduction. Both counts are powers of two, and their product is THREADS.
struct Teams {
  Word members, teams, member_shift, team_shift;

  DEVICE unsigned member() const { return threadIdx.x >> unsigned(member_shift) & unsigned(members - 1); }
  DEVICE Index team() const {
    return Index(blockIdx.x) * unsigned(teams) + (threadIdx.x >> unsigned(team_shift) & unsigned(teams - 1));
  }
  // A member takes every stride()-th pack from first() on. Blocks along y share out a long reduction.
  DEVICE Index first() const { return blockIdx.y * unsigned(members) + member(); }
  DEVICE Index stride() const { return gridDim.y * unsigned(members); }

  // Gives each member the whole team's result. Every thread of the block must call it.
  template <class Reduction>
  DEVICE void merge(Reduction& own) const {
    __shared__ Reduction posted[THREADS];
    const unsigned nearest = 1u << unsigned(member_shift);
    ROLLED for (unsigned distance = nearest; distance < nearest * unsigned(members); distance *= 2) {
      Reduction other;
      if (distance < 32) {
        EACH(i, Reduction::WORDS) other.at[i] = __shfl_xor_sync(0xffffffffu, own.at[i], distance);
      } else {
        posted[threadIdx.x] = own;
        __syncthreads();
        other = posted[threadIdx.x ^ distance];
        __syncthreads();
      }
      own.merge(other);
    }
  }
};

// A compensated sum: the rounded total, and what rounding has lost. Merging commutes, bit for bit.
struct Sum {
  static constexpr int WORDS = 2;
  Real at[WORDS];

  static DEVICE Sum empty() { return {}; }
  DEVICE void take(Real term) {
    const Real total = add(at[0], term), taken = subtract(total, at[0]);
    at[1] = add(at[1], add(subtract(at[0], subtract(total, taken)), subtract(term, taken)));
    at[0] = total;
  }
  DEVICE void merge(Sum other) {
    at[1] = add(at[1], other.at[1]);
    take(other.at[0]);
  }
  // What was lost is NaN once the total is infinite.
  DEVICE Real result() const { return differs(at[1], at[1]) ? at[0] : add(at[0], at[1]); }
};

// A Sum of all terms but the largest so far, which follows it. No term is negative.
struct Rest {
  static constexpr int WORDS = 3;
  Real at[WORDS];

  static DEVICE Rest empty() { return {}; }
  DEVICE void take(Real term) { finish(sum(), term); }
  DEVICE void merge(Rest other) {
    Sum both = sum();
    both.merge(other.sum());
    finish(both, other.at[2]);
  }
  DEVICE Real result() const { return sum().result(); }

  DEVICE Sum sum() const { return {{at[0], at[1]}}; }
  DEVICE void finish(Sum lower, Real term) {
    lower.take(at_most(term, at[2]));  // which passes a NaN on
    *this = {{lower.at[0], lower.at[1], larger(at[2], term)}};
  }
};

// It ignores NaN.
struct Max {
  static constexpr int WORDS = 1;
  Real at[WORDS];

  static DEVICE Max empty() { return {{from_bits(Bits(REAL_BITS == 32 ? 0xff800000u : 0xfff0000000000000u))}}; }
  DEVICE void take(Real term) { at[0] = larger(at[0], term); }
  DEVICE void merge(Max other) { take(other.at[0]); }
  DEVICE Real result() const { return at[0]; }
};

// Where the blocks that share a row leave their results for the next launch.
template <class Reduction, int KEPT>
struct Partials {
  char* start;
  unsigned parts;

  DEVICE char* at(const Teams& teams, unsigned part, int lane) const {
    return start + ((Word(teams.team()) * parts + part) * KEPT + lane) * sizeof(Reduction);
  }
  DEVICE void leave(const Teams& teams, const Reduction (&own)[KEPT]) const {
    EACH(lane, KEPT) {
      char* partial = at(teams, blockIdx.y, lane);
      if (teams.member() == 0) *(Reduction*)partial = own[lane];
    }
  }
  DEVICE void collect(const Teams& teams, Reduction (&own)[KEPT]) const {
    ROLLED for (unsigned part = teams.member(); part < parts; part += unsigned(teams.members)) {
      EACH(lane, KEPT) {
        const char* partial = at(teams, part, lane);
        own[lane].merge(*(const Reduction*)partial);
      }
    }
  }
};
