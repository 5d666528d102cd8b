import { defineBackend } from '@hawser/sdk';
import { Pool } from './pool.js';
import { Volumes } from './volumes.js';

export default defineBackend({ name: 'acme', scope: 'node', volumes: Volumes, inventory: Pool });
