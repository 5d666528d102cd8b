import { afterAll, beforeAll, describe } from '@jest/globals';
import { LAB_START_MS } from '../labs.js';
import { type Harness, startHarness } from '../suites/ceph/harness.js';
import { interruptionTests } from './ceph/interruption.js';
import { managerTests } from './ceph/manager.js';

let harness: Harness;

beforeAll(async () => void (harness = await startHarness()), LAB_START_MS);
afterAll(() => harness?.stop());

describe('a controller that dies', () => interruptionTests(() => harness));
describe('the manager', () => managerTests(() => harness));
