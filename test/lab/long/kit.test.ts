import { expect, it } from '@jest/globals';
import { BROKEN, ON_DEVICES } from '../../../packages/sdk/test/testing/broken.js';
import { runOnFiler } from '../../../packages/sdk/test/testing/filer.js';
import { scratch } from '../labs.js';

// The unit tests run each broken back end through its own check. This runs it through all, to show that none is spare.
it.each(BROKEN)('no check but $id fails a back end that $fault', async (broken) => {
  const results = await runOnFiler(scratch(), broken, { skip: ON_DEVICES });
  const failed = results.filter(({ status }) => status === 'failed').map(({ id }) => id);
  expect(failed.sort()).toEqual([broken.id, ...(broken.also ?? [])].sort());
});
