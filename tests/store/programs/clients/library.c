/* One library of a chain. NAME returns its own digit, after those of the function NEXT. */
#ifdef NEXT
int NEXT(void);
int NAME(void) { return 10 * NEXT() + DIGIT; }
#else
int NAME(void) { return DIGIT; }
#endif
