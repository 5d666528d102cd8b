// The takeover of each back end, on the store that the upgrade suite in CI leaves out.
import { beforeAll, describe } from '@jest/globals';
import { LAB_START_MS, install } from '../labs.js';
import { buildRelease } from '../release.js';
import { cephOnEmbeddedTests } from '../suites/upgrade/ceph.js';
import { localOnEtcdTests } from '../suites/upgrade/local.js';

beforeAll(() => Promise.all([install('host'), buildRelease()]), LAB_START_MS);

describe('local, taken over on the etcd store', localOnEtcdTests);
describe('ceph, taken over on the embedded store', cephOnEmbeddedTests);
