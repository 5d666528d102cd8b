import { expect, it } from '@jest/globals';
import { refuseOtherName } from '../src/engine/node/other-name.js';

const attached = (node: string, phase = 'ready') => ({ phase, holder: { node, handle: 'h' } });

it('refuses a name that no attachment has', () => {
  expect(() => refuseOtherName([attached('old'), attached('new', 'detached')], 'new')).toThrow('--node-id old');
});

it.each([[[]], [[attached('old', 'detached')]], [[attached('old'), attached('new')]]])('starts with %j', (records) => {
  expect(() => refuseOtherName(records, 'new')).not.toThrow();
});
