#pragma once

constexpr int unused = 0;
