export const NODES = Number(process.env.NODES ?? 1000);
export const CLAIMS = Number(process.env.CLAIMS ?? 20_000);

/** Everything periodic comes round within a minute. */
export const REST_SECONDS = Number(process.env.REST_SECONDS ?? 60);

/** How long any one step may take. */
export const STEP_MS = 22_000 + CLAIMS * 5;
